// The decode path's product: one warp multiplies consecutive tiles of weights, over a range of
// columns, by up to eight rows of input. Panels stream through one or two buffers of its own. The
// order of its sums depends on neither the number of rows nor the panel.
#pragma once

#include "gpu/kernels/staging.cuh"

namespace lode::gpu {

enum class Inputs : uint8_t {
  kOne,    // one row, which is cheaper
  kSome,   // up to eight rows
  kSplit,  // up to eight rows, by a matrix that is known to take SplitGroups
};

/// The part of a matrix that a warp takes.
struct Share {
  const uint8_t* data;  // the matrix, which for an expert is not DeviceMatrix::data
  int first_row, rows;
  int first_group, groups;
};

template <Inputs Kind>
class WarpProduct {
 public:
  /// Starts to copy the first panels, as two batches.
  LODE_DEVICE WarpProduct(const Factor& factor, const Share& share, uint8_t* buffers)
      : factor_(factor),
        buffers_(buffers),
        rows_(share.rows),
        groups_(greater(share.groups, 0)),
        next_tile_(element(share.data, share.first_row, factor.matrix.row_bytes,
                           factor.matrix.bytes(share.first_group))),
        lead_(lead_of(next_tile_)),
        uncopied_rows_(groups_ > 0 ? share.rows : 0) {
#pragma unroll 1
    for (int buffer = 0; buffer <= last_buffer(); ++buffer) copy_next(buffer);
  }

  /// Calls `emit(tile, sums)` with each tile's product. `input` starts at the share's first group.
  template <class Emit>
  LODE_DEVICE void multiply(const InputRows& input, const uint32_t* grid, Emit&& emit) {
    const auto by = [&]<class Product>(Product) {
      int buffer = 0;
      for (int tile = 0; tile * kTileRows < rows_; ++tile) {
        Floats4 chains[kChains] = {};
        for (int group = 0; group < groups_;
             group += factor_.panel.groups, buffer ^= last_buffer()) {
          await_copies<1>();
          sync_warp();
          add_panel<Product>(
              chains, tile_at(at(buffer), factor_, lead_ + factor_.matrix.bytes(group), grid),
              input + group * static_cast<int>(sizeof(typename Product::Group)),
              lesser(factor_.panel.groups, groups_ - group));
          sync_warp();
          copy_next(buffer);
        }
        emit(tile, total<Product>(chains));
      }
    };
    if constexpr (Kind == Inputs::kSplit) {
      with_split_product(factor_.matrix, by);
    } else {
      with_product(factor_.matrix, by);
    }
  }

 private:
  // Groups 2t and 2t+1 of every eight are summed in chain t. With one row, that is lane t's sum.
  static constexpr int kChains = 4;

  LODE_DEVICE int last_buffer() const {
    return factor_.buffer_bytes > kTileRows * factor_.panel.pitch ? 1 : 0;
  }
  LODE_DEVICE uint8_t* at(int buffer) const {
    return buffers_ + buffer * kTileRows * factor_.panel.pitch;
  }

  LODE_DEVICE void copy_next(int buffer) {
    if (uncopied_rows_ > 0) {
      const DeviceMatrix& matrix = factor_.matrix;
      const int groups = lesser(factor_.panel.groups, groups_ - next_group_);
      copy_tile(at(buffer), factor_, next_tile_ + matrix.bytes(next_group_), matrix.bytes(groups),
                uncopied_rows_, Reuse::kNone);
      next_group_ += groups;
      if (next_group_ == groups_) {
        next_group_ = 0;
        next_tile_ += kTileRows * matrix.row_bytes;
        uncopied_rows_ -= kTileRows;
      }
    }
    commit_copies();
    if (last_buffer() == 0) commit_copies();  // in place of the other buffer's batch
  }

  template <class Product>
  LODE_DEVICE static void add_panel(Floats4 (&chains)[kChains], WeightRows weights, InputRows input,
                                    int groups) {
    constexpr int kStep = Product::kStepGroups;
#pragma unroll(Product::kInteger ? 1 : 2)
    for (; groups > 0; groups -= kStep) {
      if constexpr (!Product::kInteger) {
        Product::add(chains, {weights, 0}, {input, 0});
      } else if constexpr (Kind == Inputs::kOne) {
        Product::add_single(chains[0][0], chains[0][2], weights, input.fed, groups);
      } else {
#pragma unroll
        for (int group = 0; group < kStep; ++group) {
          if (group % Product::kBlockGroups == 0 && group >= groups) break;
          Product::add(chains[group / 2], {weights, group}, {input, group});
        }
      }
      weights = weights + Product::kStepBytes;
      input = input + kStep * static_cast<int>(sizeof(typename Product::Group));
    }
  }

  template <class Product>
  LODE_DEVICE static Floats4 total(const Floats4 (&chains)[kChains]) {
    if constexpr (Kind == Inputs::kOne && Product::kInteger) {
      return {{lane_sum<kChains>(chains[0][0]), 0, lane_sum<kChains>(chains[0][2]), 0}};
    } else {
      Floats4 sums;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums[i] = (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
      return sums;
    }
  }

  const Factor& factor_;
  uint8_t* buffers_;
  int rows_, groups_;
  const uint8_t* next_tile_;
  int lead_;
  int uncopied_rows_;
  int next_group_ = 0;
};

/// Stores a tile's sums for the block to read: those of input row i at `out + i * stride`.
LODE_DEVICE void publish(const Floats4& sums, float* out, int stride, int count) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int input = tile_quad() + i % 2 * 4;
    if (input < count) out[input * stride + spread_line() + i / 2 * 8] = sums[i];
  }
}

}  // namespace lode::gpu
