// How the matrix kernels divide their work: pure functions of the matrices and the card.
#pragma once

#include "gpu/driver.hpp"
#include "gpu/kernels/products.hpp"

namespace lode::gpu {

/// The groups that each of `warps` warps takes when they share a matrix's columns.
int groups_each(const DeviceMatrix& matrix, int warps);

/// For a warp that takes `groups` of each of `tiles` tiles: the widest panel whose buffers fit
/// `budget` bytes, or else the narrowest.
Factor stream_columns(const DeviceMatrix& matrix, int groups, int tiles, int budget);

/// Gives up the second buffer, and with it the overlap of copies and sums, if two exceed `limit`.
Factor within(Factor factor, int limit);

/// The warps of a Project block. They fix the order of the sums, so they must not depend on the
/// number of rows.
int warps_for(const DeviceMatrix& matrix, const Card& card);

/// The shared memory of a block, if a multiprocessor is to hold `blocks` of them.
int block_budget(int blocks, const Card& card);

/// The panel of a Multiply block, and its shared memory.
Factor prompt_factor(const DeviceMatrix& matrix);
int prompt_bytes(const Factor& factor);

}  // namespace lode::gpu
