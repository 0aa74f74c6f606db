#include "cpu/experts.hpp"

#include <algorithm>
#include <thread>

#include "cpu/kernels.hpp"
#include "formats/recode.hpp"
#include "formats/types/trellis.hpp"
#include "ops/expert_order.hpp"
#include "ops/rotation.hpp"

namespace lode::cpu {
namespace {

/// The rows in a piece of down. These pieces come last, and are the smaller ones, so that the
/// threads end together.
constexpr int kDownRows = 128;

/// Calls `body(first, count)` for as many of a task's uses at a time as a kernel takes.
template <class Body>
void for_each_batch(const ExpertTask& task, const Body& body) {
  for (size_t first = 0; first < task.uses.size(); first += kExpertUses) {
    body(first, std::min<size_t>(kExpertUses, task.uses.size() - first));
  }
}

/// As the GPU keeps a value that awaits its rotation.
float cut_to_two_bf16(float value) {
  const float high = bf16_to_float(float_to_bf16(value));
  return high + bf16_to_float(float_to_bf16(value - high));
}

/// As the GPU rounds it.
CodeGroup rounded(const float* values) {
  uint32_t largest = 0;  // as bits, so that a NaN wins
  for (int i = 0; i < kGroup; ++i)
    largest = std::max(largest, bits_as<uint32_t>(std::abs(values[i])));
  const GroupRounding rounding(bits_as<float>(largest));
  CodeGroup group{};
  int sums[2] = {};
  for (int i = 0; i < kGroup; ++i) {
    group.codes[i] = static_cast<int8_t>(std::isnan(values[i]) ? 0 : rounding.code(values[i]));
    sums[i / (kGroup / 2)] += group.codes[i];
  }
  const auto total = [&](int sum) { return rounding.scale * static_cast<float>(sum); };
  group.scale = rounding.scale;
  group.total = total(sums[0] + sums[1]);
  std::ranges::transform(sums, group.halves, total);
  return group;
}

}  // namespace

Experts::Experts(ThreadPool& pool, const Level& level) : pool_(pool), kernels_(*level.kernels) {}

void Experts::run(std::span<const ExpertTask> tasks, Path path) {
  if (tasks.empty()) return;
  tasks_ = tasks;
  hidden_parts_ = path == Path::kDecode ? kExpertParts : kOneChain;
  output_parts_ = path == Path::kDecode ? 1 : kOneChain;
  plan();
  const size_t share = workspaces_.size() / pool_.size();
  pool_.run(pool_.size(), [&](int, int thread) { work(workspaces_.data() + thread * share); });
}

void Experts::plan() {
  pieces_.clear();
  progress_.clear();
  claimed_.store(0, std::memory_order_relaxed);
  size_t groups = 0;
  int widest = 0;
  for (const bool down : {false, true}) {
    for (int index = 0; const ExpertTask& task : tasks_) {
      const Matrix& matrix = task.matrices[down ? 2 : 0];
      for (int row = 0; row < matrix.rows; row += down ? kDownRows : kGroup) {
        pieces_.push_back({index, row, down});
      }
      widest = std::max(widest, matrix.columns);
      ++index;
    }
  }
  for (const ExpertTask& task : tasks_) {
    const int pieces = task.matrices[0].rows / kGroup;
    progress_.push_back({groups, pieces + (task.hidden_signs.empty() ? 0 : 1)});
    groups += task.uses.size() * pieces;
  }
  if (hidden_.size() < groups) {
    hidden_.resize(groups);
    unrotated_.resize(groups * kGroup);
  }
  const size_t recoded = kDownRows * bytes_of(WeightType::Q8_0, widest);
  const size_t bytes = pool_.size() * (expert_workspace_bytes(widest) + recoded);
  if (workspaces_.size() < bytes) workspaces_ = Pages(bytes, Pages::Size::kSmall);
}

// A thread claims one piece ahead, so that its weights never stop arriving.
void Experts::work(std::byte* workspace) {
  const auto claim = [&]() -> const Piece* {
    const size_t index = claimed_.fetch_add(1, std::memory_order_relaxed);
    return index < pieces_.size() ? &pieces_[index] : nullptr;
  };
  for (const Piece* next = claim(); next != nullptr;) {
    const Piece& piece = *std::exchange(next, claim());
    const std::byte* const weights = next != nullptr ? first_rows(*next).data : nullptr;
    if (piece.down) {
      make_output(piece, weights, workspace);
    } else {
      make_hidden(piece, weights, workspace);
    }
  }
}

Matrix Experts::first_rows(const Piece& piece) const {
  const auto& [gate, up, down] = tasks_[piece.task].matrices;
  if (!piece.down) return gate.slice(piece.first_row, kGroup);
  return down.slice(piece.first_row, std::min(kDownRows, down.rows - piece.first_row));
}

CodeGroup* Experts::hidden(int task, size_t use) {
  return &hidden_[progress_[task].hidden_at + use * (tasks_[task].matrices[0].rows / kGroup)];
}

void Experts::multiply(const Matrix& rows, int parts, std::span<const ExpertUse> uses,
                       const std::byte* next, std::byte* workspace) const {
  if (!is_trellis(rows.type)) return kernels_.multiply_expert(rows, parts, uses, next, workspace);
  const Matrix recoded = recode_as_q8_0(rows, workspace + expert_workspace_bytes(rows.columns));
  kernels_.multiply_expert(recoded, parts, uses, next, workspace);
  for (const ExpertUse& use : uses) {
    for (float& sum : std::span(use.out, rows.rows)) sum *= types::kTrellisUnit;
  }
}

float* Experts::unrotated(int task, size_t use) {
  return &unrotated_[(hidden(task, use) - hidden_.data()) * kGroup];
}

void Experts::rotate_hidden(int task) {
  const std::span<const float> signs = tasks_[task].hidden_signs;
  const std::span values(unrotated(task, 0), tasks_[task].uses.size() * signs.size());
  rotate(values, signs);
  for (size_t i = 0; i < values.size() / kGroup; ++i)
    hidden(task, 0)[i] = rounded(&values[i * kGroup]);
}

void Experts::make_hidden(const Piece& piece, const std::byte* next, std::byte* workspace) {
  const ExpertTask& task = tasks_[piece.task];
  const Matrix rows[] = {first_rows(piece), task.matrices[1].slice(piece.first_row, kGroup)};
  for_each_batch(task, [&](size_t first, size_t count) {
    float sums[2][kExpertUses][kGroup];
    ExpertUse uses[kExpertUses];
    for (const int side : {0, 1}) {
      for (size_t i = 0; i < count; ++i) uses[i] = {task.uses[first + i].input, sums[side][i]};
      multiply(rows[side], hidden_parts_, {uses, count}, side == 0 ? rows[1].data : next,
               workspace);
      for (size_t i = 0; i < count; ++i) {
        for (float& sum : sums[side][i]) sum *= task.scales[side];
      }
    }
    for (size_t i = 0; i < count; ++i) {
      if (task.hidden_signs.empty()) {
        kernels_.gate_group(sums[0][i], sums[1][i],
                            hidden(piece.task, first + i)[piece.first_row / kGroup]);
      } else {
        std::ranges::transform(
            sums[0][i], sums[1][i], unrotated(piece.task, first + i) + piece.first_row,
            [](float gate, float up) { return cut_to_two_bf16(gated(gate, up)); });
      }
    }
  });
  // Whoever leaves only the rotation missing does that too.
  const std::atomic_ref missing(progress_[piece.task].missing);
  if (missing.fetch_sub(1, std::memory_order_acq_rel) != 2 || task.hidden_signs.empty()) return;
  if (!task.uses.empty()) rotate_hidden(piece.task);
  missing.store(0, std::memory_order_release);
}

void Experts::make_output(const Piece& piece, const std::byte* next, std::byte* workspace) {
  // The missing pieces were claimed before any of down, by threads that wait for nothing first.
  const std::atomic_ref missing(progress_[piece.task].missing);
  while (missing.load(std::memory_order_acquire) > 0) std::this_thread::yield();

  const ExpertTask& task = tasks_[piece.task];
  for_each_batch(task, [&](size_t first, size_t count) {
    ExpertUse uses[kExpertUses];
    for (size_t i = 0; i < count; ++i) {
      uses[i] = {hidden(piece.task, first + i), task.uses[first + i].out + piece.first_row};
    }
    multiply(first_rows(piece), output_parts_, {uses, count}, next, workspace);
  });
}

}  // namespace lode::cpu
