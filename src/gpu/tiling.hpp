// How the matrix kernels divide their work: pure functions of the matrices and the card.
#pragma once

#include "gpu/driver.hpp"
#include "gpu/kernels/products.hpp"

namespace lode::gpu {

/// An odd multiple of 16 bytes, as Panel wants.
int pitch_for(int bytes);

Panel panel_of(const DeviceMatrix& matrix, int groups);

/// Shares a matrix's columns among `warps` warps. Each gets the widest panel that fits `budget`
/// bytes along with `inputs` rows of input, or else the narrowest.
Factor share_columns(const DeviceMatrix& matrix, int warps, int inputs, int budget);

/// The shared memory of one of those warps.
int warp_bytes(const Factor& factor, int inputs);

/// The warps of a decode-path block. They fix the order of the sums, so they must not depend on the
/// number of rows.
int warps_for(const DeviceMatrix& matrix, const Card& card);

/// The shared memory that a block may plan on, if the card is to hold `blocks` blocks at once.
int block_budget(int blocks, const Card& card);

/// The prompt path's panel, and the shared memory of a block.
Factor prompt_factor(const DeviceMatrix& matrix);
int prompt_bytes(const Factor& factor);

inline int grid_bytes(const DeviceMatrix& matrix) {
  return matrix.grid_words * static_cast<int>(sizeof(uint32_t));
}

}  // namespace lode::gpu
