// Copies of weights and input into shared memory. Weights keep the layout of their file.
#pragma once

#include "gpu/kernels/fragments.cuh"

namespace lode::gpu {

LODE_DEVICE int lead_of(const uint8_t* at) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(at) % kChunk);
}

/// A warp starts to copy `bytes` of each of a tile's rows, the first of which is at `from`. Rows
/// past `rows` repeat the last. Blocks are aligned to two bytes only, so each row is copied from
/// the chunk boundary before it.
LODE_DEVICE void copy_tile(uint8_t* to, const Factor& factor, const uint8_t* from, int bytes,
                           int rows, Reuse reuse) {
  constexpr int kRowLanes = 8;
  const int own = lane() % kRowLanes * kChunk;
  const int left = bytes + factor.panel.lead - own;
#pragma unroll
  for (int first = 0; first < kTileRows; first += kLanes / kRowLanes) {
    const int row = first + lane() / kRowLanes;
    const uint8_t* source =
        from + static_cast<uint32_t>(lesser(row, rows - 1) * factor.matrix.row_bytes + own);
    source -= lead_of(source);
#pragma unroll
    for (int at = 0; at < Panel::kMostBytes; at += kRowLanes * kChunk) {
      copy_async(to + row * factor.panel.pitch + own + at, source + at, reuse, at < left);
    }
  }
}

/// Where this lane finds a tile that was copied from `lead` bytes past a chunk boundary.
LODE_DEVICE WeightRows tile_at(const uint8_t* tile, const Factor& factor, int lead,
                               const uint32_t* grid) {
  const int pitch = factor.panel.pitch;
  const uint8_t* row = tile + spread_line() * pitch +
                       ((lead + spread_line() * factor.matrix.row_bytes) & (kChunk - 1));
  return {{row, row + 8 * pitch},
          grid,
          tile + (spread(lane() % 8) + (lane() & 8)) * pitch + lane() / 16 * kChunk};
}

/// A group of input in the form that `matrix` takes.
LODE_DEVICE const uint8_t* input_at(const Input& input, const DeviceMatrix& matrix, int row,
                                    int group = 0) {
  const void* rows = matrix.takes_codes ? static_cast<void*>(input.codes) : input.split;
  return element(static_cast<const uint8_t*>(rows), row * input.groups + group,
                 matrix.input_bytes(1));
}

/// A team of threads, of which this is `member`, starts to copy `bytes`.
LODE_DEVICE void copy_together(uint8_t* to, const void* from, int bytes, int member, int team) {
#pragma unroll 1
  for (int at = member * kChunk; at < bytes; at += team * kChunk) {
    copy_async(to + at, static_cast<const uint8_t*>(from) + at);
  }
}

/// The block starts to copy a matrix's lookup table to `to`.
LODE_DEVICE const uint32_t* copy_grid(const DeviceMatrix& matrix, uint8_t* to) {
  copy_together(to, matrix.grid, matrix.grid_bytes, thread(), threads());
  return reinterpret_cast<const uint32_t*>(to);
}

}  // namespace lode::gpu
