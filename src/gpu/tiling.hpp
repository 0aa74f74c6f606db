// How the matrix kernels divide their work: pure functions of the matrices and the card.
#pragma once

#include "gpu/driver.hpp"
#include "gpu/kernels/products.hpp"

namespace lode::gpu {

/// For a warp that takes one of `parts` parts of a tile, or else `tiles` whole tiles: the largest
/// buffers that fit `budget` bytes, or else the smallest.
Factor stream_patches(const DeviceMatrix& matrix, int parts, int tiles, int budget);

/// How the warps of a Project block share a matrix.
struct Division {
  int tile_bits;  // a block takes 2 to this many tiles
  int parts;      // of each

  int warps() const { return parts << tile_bits; }
};

/// This fixes the order of the sums, so it must not depend on the number of rows.
Division divide(const DeviceMatrix& matrix, const Card& card);

/// The shared memory of a block, if a multiprocessor is to hold `blocks` of them.
int block_budget(int blocks, const Card& card);

}  // namespace lode::gpu
