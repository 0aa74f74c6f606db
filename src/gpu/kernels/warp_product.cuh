// The decode path's product: one warp multiplies a tile of weights, over a range of columns, by up
// to eight rows of input. The order of its sums depends on neither the number of rows nor the
// panel.
#pragma once

#include "gpu/kernels/staging.cuh"

namespace lode::gpu {

enum class Inputs : uint8_t {
  kOne,    // one row, which is cheaper
  kSome,   // up to eight rows
  kSplit,  // up to eight rows, by a matrix that is known to take SplitGroups
};

template <Inputs Kind>
class WarpProduct {
 public:
  /// Starts to copy the first panel of weights into `buffer`, which is this warp's own.
  LODE_DEVICE WarpProduct(const DeviceMatrix& matrix, const Panel& panel, const uint8_t* data,
                          int first_row, int first_group, int groups, uint8_t* buffer)
      : matrix_(matrix),
        panel_(panel),
        tile_(matrix, data, first_row, panel.weight_pitch),
        first_(first_group),
        end_(lesser(first_group + groups, matrix.groups)),
        buffer_(buffer) {
    if (first_ < end_) tile_.copy(buffer_, first_, groups_from(first_));
  }

  /// The product with `count` rows of `input`, from `row` on.
  LODE_DEVICE Floats4 times(const Input& input, int row, int count, const uint32_t* grid) const {
    return times(grid, [&](int first, int groups, uint8_t* room) {
      const uint8_t* from = input_at(input, matrix_, row, first);
      const int stride = matrix_.input_bytes(input.groups);
      for (int at = lane() * kChunk; at < matrix_.input_bytes(groups); at += kLanes * kChunk) {
        for (int r = 0; r < count; ++r) {
          copy_async_cached(room + r * panel_.input_pitch + at, from + r * stride + at);
        }
      }
      return InputRows::at(room, panel_.input_pitch, count);
    });
  }

  /// The product with the input that `provide(first group, groups, room)` locates, and may put in
  /// the `room` behind the weights. The buffer is free again afterwards.
  template <class Provide>
  LODE_DEVICE Floats4 times(const uint32_t* grid, Provide&& provide) const {
    Floats4 chains[kChains] = {};
    for (int first = first_; first < end_; first += panel_.groups) {
      const int groups = groups_from(first);
      if (first != first_) tile_.copy(buffer_, first, groups);
      const InputRows input = provide(first, groups, buffer_ + kTileRows * panel_.weight_pitch);
      const WeightRows weights = tile_.in(buffer_, first, grid);
      commit_copies();
      await_copies<0>();
      sync_warp();
      const auto multiply = [&]<class Product>(Product) {
        add_panel<Product>(chains, weights, input, groups);
      };
      if constexpr (Kind == Inputs::kSplit) {
        with_split_product(matrix_, multiply);
      } else {
        with_product(matrix_, multiply);
      }
      sync_warp();
    }

    Floats4 sums;
    if (Kind == Inputs::kOne && matrix_.takes_codes) {
      sums = {{lane_sum<kChains>(chains[0][0]), 0, lane_sum<kChains>(chains[0][2]), 0}};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums[i] = (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
    }
    return sums;
  }

  /// Leaves a result in the buffer, for the block to read with `result`.
  LODE_DEVICE void publish(const Floats4& sums) const {
    auto* results = reinterpret_cast<float*>(buffer_);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      results[(tile_quad() + i % 2 * 4) * kTileRows + spread_line() + i / 2 * 8] = sums[i];
    }
  }

 private:
  // Groups 2t and 2t+1 of every eight are summed in chain t. With one row, that is lane t's sum.
  static constexpr int kChains = 4;

  LODE_DEVICE int groups_from(int first) const { return lesser(panel_.groups, end_ - first); }

  template <class Product>
  LODE_DEVICE static void add_panel(Floats4 (&chains)[kChains], WeightRows weights, InputRows input,
                                    int groups) {
    constexpr int kStep = Product::kStepGroups;
#pragma unroll(Product::kInteger ? 1 : 2)
    for (; groups > 0; groups -= kStep) {
      if constexpr (Kind == Inputs::kOne && Product::kInteger) {
        Product::add_single(chains[0][0], chains[0][2], weights, input.fed, groups);
      } else {
#pragma unroll
        for (int group = 0; group < kStep; ++group) {
          if (group % Product::kBlockGroups == 0 && group >= groups) break;
          Product::add(chains[Product::kInteger ? group / 2 : group], {weights, group},
                       {input, group});
        }
      }
      weights = weights + Product::kStepBytes;
      input = input + kStep * static_cast<int>(sizeof(typename Product::Group));
    }
  }

  const DeviceMatrix& matrix_;
  const Panel& panel_;
  WeightTile tile_;
  int first_, end_;
  uint8_t* buffer_;
};

/// What `parts` warps have published, summed. Their buffers lie `stride` bytes apart.
LODE_DEVICE float result(const uint8_t* buffers, int stride, int parts, int input_row,
                         int weight_row) {
  const uint8_t* first = buffers + sizeof(float) * (input_row * kTileRows + weight_row);
  float sum = load<float>(first);
  for (int part = 1; part < parts; ++part) sum += load<float>(first + part * stride);
  return sum;
}

}  // namespace lode::gpu
