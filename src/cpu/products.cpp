#include "cpu/products.hpp"

#include <algorithm>

#include "cpu/parallel.hpp"
#include "formats/recode.hpp"
#include "formats/types/trellis.hpp"
#include "ops/rotation.hpp"

namespace lode::cpu {
namespace {

using host::product;

/// A tile's weights should stay in the second-level cache from one block of input to the next.
constexpr int kMostTileColumns = 256;

bool rounds(const Weights& weights) { return weights.storage != Storage::kFloats; }

/// The most values that one row of a pass hands to a matrix.
int widest_input(const Shape& shape) {
  return std::max({2 * shape.residual_width(), shape.low_rank, shape.ffn_width, shape.experts.width,
                   shape.attention.query_heads * shape.attention.head_size,
                   shape.delta_net.value_heads * shape.delta_net.head_size});
}

/// Room for a panel, and for the rows that it is packed from if those were recoded.
size_t workspace_bytes(int widest) { return 2 * kWidestLayout.bytes(widest); }

size_t rounded_bytes(const Shape& shape, const Capacity& capacity) {
  const size_t networks = product(shape.experts.used, shape.width + shape.experts.width) +
                          product(shape.width + shape.ffn_width);
  const size_t groups = std::max(networks, product(widest_input(shape))) / kGroup;
  const size_t padding = product(shape.experts.count, 2, host::Arena::kAlignment);
  return product(capacity.rows, groups, sizeof(RoundedGroup)) + padding;
}

}  // namespace

Products::Products(const Shape& shape, const Capacity& capacity, const Kernels& kernels,
                   ThreadPool& pool)
    : Products(widest_input(shape), rounded_bytes(shape, capacity), kernels, pool) {}

Products::Products(int widest, size_t rounded_bytes, const Kernels& kernels, ThreadPool& pool)
    : kernels_(kernels),
      pool_(pool),
      rounded_(rounded_bytes),
      workspace_bytes_(workspace_bytes(widest)),
      workspaces_(product(pool.size(), workspace_bytes_), Pages::Size::kSmall) {}

size_t Products::bytes(const Shape& shape, const Capacity& capacity, int threads) {
  return rounded_bytes(shape, capacity) + product(threads, workspace_bytes(widest_input(shape)));
}

InputBlock Products::Input::block(int first) const {
  return {values[first].data(),
          groups == nullptr ? nullptr : groups + product(first, values.width / kGroup),
          std::min(kBlockRows, values.count - first)};
}

Products::Input Products::with_room_to_round(Rows values, bool rounded) {
  if (!rounded) return {values};
  return {values, rounded_.take<RoundedGroup>(values.all().size() / kGroup).data()};
}

void Products::round_row(const Input& input, int row) const {
  if (input.groups == nullptr) return;
  const InputBlock block = input.block(row - row % kBlockRows);
  kernels_.round(input.values[row].data(), input.values.width / kGroup,
                 block.groups + row % kBlockRows, block.rows);
}

void Products::round(std::span<const Input> inputs) {
  if (inputs.size() == 1) {
    for_each_row(pool_, inputs[0].values.count, [&](int row) { round_row(inputs[0], row); });
    return;
  }
  pool_.run(static_cast<int>(inputs.size()), [&](int i, int) {
    for (int row = 0; row < inputs[i].values.count; ++row) round_row(inputs[i], row);
  });
}

/// Makes down's input for the networks that have signs.
void Products::round_rotated(std::span<const FeedForward> networks) {
  const auto is_plain = [](const FeedForward& network) { return network.signs.empty(); };
  if (std::ranges::all_of(networks, is_plain)) return;
  pool_.run(static_cast<int>(networks.size()), [&](int i, int) {
    if (is_plain(networks[i])) return;
    rotate(networks[i].hidden.all(), networks[i].signs);
    for (int row = 0; row < inputs_[i].values.count; ++row) round_row(inputs_[i], row);
  });
}

void Products::cut_jobs_into_tiles() {
  size_t work = 0;
  for (const Job& job : jobs_) {
    work += product(job.out.width, ceil_div(job.out.count, kBlockRows));
  }
  const size_t share = ceil_div(work, product(pool_.size(), kTasksPerThread));
  const int columns =
      round_up(static_cast<int>(std::min<size_t>(share, kMostTileColumns)), kPanelRows);

  tiles_.clear();
  for (int index = 0; const Job& job : jobs_) {
    for (int column = 0; column < job.out.width; column += columns) {
      for (int row = 0; row < job.out.count; row += kBlockRows) {
        tiles_.push_back({index, row, column, std::min(column + columns, job.out.width)});
      }
    }
    ++index;
  }
}

void Products::multiply(const Weights& weights, int first, const InputBlock& block, float* out,
                        int stride, int thread) const {
  kernel::Multiply* const kernel =
      rounds(weights) ? kernels_.multiply_integers : kernels_.multiply_floats;
  std::byte* const workspace = workspaces_.data() + thread * workspace_bytes_;
  const int count = std::min(kPanelRows, weights.matrix.rows - first);
  float scale = weights.scale;
  if (is_trellis(weights.matrix.type)) {
    const Matrix rows =
        recode_as_q8_0(weights.matrix.slice(first, count), workspace + workspace_bytes_ / 2);
    kernel({rows, Storage::kBlocks}, 0, block, out, stride, workspace);
    scale *= types::kTrellisUnit;
  } else {
    kernel(weights, first, block, out, stride, workspace);
  }
  for (int row = 0; scale != 1 && row < block.rows; ++row) {
    for (float& value : std::span(out + product(row, stride), count)) value *= scale;
  }
}

void Products::run_jobs(const Residual& residual) {
  cut_jobs_into_tiles();
  pool_.run(static_cast<int>(tiles_.size()), [&](int task, int thread) {
    const auto [index, first_row, first_column, end_column] = tiles_[task];
    const auto& [weights, in, out] = jobs_[index];
    const InputBlock block = in.block(first_row);
    for (int column = first_column; column < end_column; column += kPanelRows) {
      multiply(*weights, column, block, &out[first_row][column], out.width, thread);
    }
    for (int row = first_row; row < std::min(first_row + block.rows, residual.values.count);
         ++row) {
      for (int c = 0; c < residual.gains.width; ++c) {
        kernels_.add_scaled(&residual.values[row][c * out.width + first_column],
                            residual.gains[row][c], &out[row][first_column],
                            end_column - first_column);
      }
    }
  });
}

void Products::project(Rows in, std::initializer_list<Projection> projections,
                       const Residual& residual) {
  rounded_.clear();
  const Input input =
      with_room_to_round(in, std::ranges::any_of(projections, rounds, &Projection::weights));
  if (input.groups != nullptr) round({&input, 1});
  jobs_.clear();
  for (const auto& [weights, out] : projections) {
    if (weights.matrix) jobs_.push_back({&weights, input, out});
  }
  run_jobs(residual);
}

void Products::feed_forward(std::span<const FeedForward> networks, const Residual& residual) {
  rounded_.clear();
  inputs_.clear();
  jobs_.clear();
  for (const FeedForward& network : networks) {
    inputs_.push_back(with_room_to_round(network.in, rounds(network.gate) || rounds(network.up)));
    jobs_.push_back({&network.gate, inputs_.back(), network.hidden});
  }
  round(inputs_);
  for (size_t i = 0; i < networks.size(); ++i) {
    inputs_[i] = with_room_to_round(networks[i].hidden, rounds(networks[i].down));
  }

  // A panel of gate and one of up make a group of down's input, which is rounded on the spot.
  static_assert(kPanelRows == kGroup);
  cut_jobs_into_tiles();
  pool_.run(static_cast<int>(tiles_.size()), [&](int task, int thread) {
    const auto [index, first_row, first_column, end_column] = tiles_[task];
    const FeedForward& network = networks[index];
    const InputBlock in = jobs_[index].in.block(first_row);
    const InputBlock hidden = inputs_[index].block(first_row);
    alignas(64) float gate[kBlockRows * kGroup];
    alignas(64) float up[kBlockRows * kGroup];
    for (int column = first_column; column < end_column; column += kPanelRows) {
      multiply(network.gate, column, in, gate, kGroup, thread);
      multiply(network.up, column, in, up, kGroup, thread);
      kernels_.apply_gate(Gate::kSilu, gate, up, in.rows * kGroup, up);
      if (hidden.groups != nullptr && network.signs.empty()) {
        kernels_.round(up, in.rows, hidden.groups + column / kGroup * in.rows, 1);
        continue;
      }
      for (int row = 0; row < in.rows; ++row) {
        std::copy_n(up + row * kGroup, kGroup, &network.hidden[first_row + row][column]);
      }
    }
  });
  round_rotated(networks);

  for (size_t i = 0; i < networks.size(); ++i) {
    jobs_[i] = {&networks[i].down, inputs_[i], networks[i].out};
  }
  run_jobs(residual);
}

}  // namespace lode::cpu
