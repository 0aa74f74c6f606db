// Copies of weights and input into shared memory. Weights keep the layout of their file.
#pragma once

#include "gpu/kernels/fragments.cuh"

namespace lode::gpu {

inline constexpr int kChunk = 16;  // bytes in one copy

/// Sixteen rows of a matrix, of which one warp keeps a panel in shared memory. Rows past the end of
/// the matrix repeat its last.
class WeightTile {
 public:
  /// `data` is where the matrix lies, which for an expert is not `matrix.data`.
  LODE_DEVICE WeightTile(const DeviceMatrix& matrix, const uint8_t* data, int first_row, int pitch)
      : matrix_(matrix),
        last_(greater(matrix.rows - 1 - first_row, 0)),
        rows_(element(data, lesser(first_row, matrix.rows - 1), matrix.row_bytes)),
        pitch_(pitch) {}

  /// Starts to copy a panel. Blocks are aligned to two bytes only, so each row is copied from the
  /// chunk boundary before it.
  LODE_DEVICE void copy(uint8_t* to, int first_group, int groups) const {
    const int bytes = matrix_.bytes(groups);
#pragma unroll
    for (int i = 0; i < kTileRows; i += 4) {
      const int row = i + lane() / 8;
      const uint8_t* start = source(row, first_group);
      const int lead = lead_of(start);
      for (int at = lane() % 8 * kChunk; at < lead + bytes; at += 8 * kChunk) {
        copy_async(to + row * pitch_ + at, start - lead + at);
      }
    }
  }

  /// Where this lane finds that panel.
  LODE_DEVICE WeightRows in(const uint8_t* panel, int first_group, const uint32_t* grid) const {
    const auto row = [&](int index) {
      return panel + index * pitch_ + lead_of(source(index, first_group));
    };
    return {{row(spread_line()), row(spread_line() + 8)}, grid};
  }

 private:
  LODE_DEVICE const uint8_t* source(int row, int group) const {
    return rows_ + (lesser(row, last_) * matrix_.row_bytes + matrix_.bytes(group));
  }
  LODE_DEVICE static int lead_of(const uint8_t* at) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(at) % kChunk);
  }

  const DeviceMatrix& matrix_;
  int last_;
  const uint8_t* rows_;
  int pitch_;
};

/// A group of input in the form that `matrix` takes.
LODE_DEVICE const uint8_t* input_at(const Input& input, const DeviceMatrix& matrix, int row,
                                    int group) {
  if (matrix.takes_codes)
    return reinterpret_cast<uint8_t*>(element(input.codes, row, input.groups, group));
  return reinterpret_cast<uint8_t*>(element(input.split, row, input.groups, group));
}

/// The whole block copies a matrix's lookup table to `to`, and must synchronise before using it.
LODE_DEVICE const uint32_t* copy_grid(const DeviceMatrix& matrix, uint8_t* to) {
  for (int i = 4 * thread(); i < matrix.grid_words; i += 4 * threads()) {
    store(to + sizeof(uint32_t) * i, load<Words4>(matrix.grid + i));
  }
  return reinterpret_cast<const uint32_t*>(to);
}

}  // namespace lode::gpu
