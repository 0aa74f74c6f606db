#include "gpu/tiling.hpp"

#include <algorithm>

namespace lode::gpu {
namespace {

/// The driver keeps this much of a multiprocessor's shared memory for each block.
constexpr int kBlockReserve = 1 << 10;

}  // namespace

Factor stream_patches(const DeviceMatrix& matrix, int parts, int tiles, int budget) {
  const int each = ceil_div(matrix.patches, parts);
  const int all = std::max(each * tiles, 1);
  const int room = (budget - Factor::kGateBytes) / std::max(matrix.patch_bytes, 1);
  const int batch = all <= room ? all : std::max(room / 2, 1);
  return {matrix, each, batch, Factor::kGateBytes + std::min(all, 2 * batch) * matrix.patch_bytes};
}

Division divide(const DeviceMatrix& matrix, const Card& card) {
  constexpr int kMostTileBits = 2;
  constexpr int kLeastWarps = 4;
  // The smallest buffers must leave room for a row of input, and for a second block if they can.
  const int room = std::min(card.shared_bytes * 2 / 3,
                            card.shared_bytes - matrix.grid_bytes - matrix.input_bytes()) -
                   2 * kBlockReserve;
  const int warps =
      std::clamp(room / (2 * matrix.patch_bytes + 256), kLeastWarps, Project::kMaxWarps);

  // Blocks take more tiles each until two on every multiprocessor take them all.
  Division division = {0, 1};
  while (division.tile_bits < kMostTileBits && matrix.tiles() > 2 * card.multiprocessors
                                                                    << division.tile_bits)
    ++division.tile_bits;
  division.parts = ceil_div(matrix.patches, ceil_div(matrix.patches, warps >> division.tile_bits));
  return division;
}

int block_budget(int blocks, const Card& card) {
  return (card.shared_bytes + kBlockReserve) / blocks - kBlockReserve;
}

}  // namespace lode::gpu
