#include "cpu/experts.hpp"

#include <algorithm>
#include <thread>

#include "cpu/kernels.hpp"
#include "ops/expert_order.hpp"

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

}  // namespace

Experts::Experts(ThreadPool& pool, const Level& level) : pool_(pool), kernels_(*level.kernels) {}

void Experts::run(std::span<const ExpertTask> tasks) {
  if (tasks.empty()) return;
  tasks_ = tasks;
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
    progress_.push_back({groups, task.matrices[0].rows / kGroup});
    groups += task.uses.size() * progress_.back().missing;
  }
  if (hidden_.size() < groups) hidden_.resize(groups);
  const size_t bytes = pool_.size() * expert_workspace_bytes(widest);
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

void Experts::make_hidden(const Piece& piece, const std::byte* next, std::byte* workspace) {
  const ExpertTask& task = tasks_[piece.task];
  const Matrix rows[] = {first_rows(piece), task.matrices[1].slice(piece.first_row, kGroup)};
  for_each_batch(task, [&](size_t first, size_t count) {
    float sums[2][kExpertUses][kGroup];
    ExpertUse uses[kExpertUses];
    for (const int side : {0, 1}) {
      for (size_t i = 0; i < count; ++i) uses[i] = {task.uses[first + i].input, sums[side][i]};
      kernels_.multiply_expert(rows[side], kExpertParts, {uses, count},
                               side == 0 ? rows[1].data : next, workspace);
    }
    for (size_t i = 0; i < count; ++i) {
      kernels_.gate_group(sums[0][i], sums[1][i],
                          hidden(piece.task, first + i)[piece.first_row / kGroup]);
    }
  });
  std::atomic_ref(progress_[piece.task].missing).fetch_sub(1, std::memory_order_release);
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
    kernels_.multiply_expert(first_rows(piece), 1, {uses, count}, next, workspace);
  });
}

}  // namespace lode::cpu
