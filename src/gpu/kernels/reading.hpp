// How a branch reads the residual (ReadWeights).
#pragma once

#include "gpu/kernels/products.hpp"

namespace lode::gpu {

/// srms(X; norm). Block (c, row) takes one stream, with up to kPerThread values a thread.
struct Normalise {
  static constexpr int kPerThread = 8;

  Stage stage;
  const float* residual;
  const float* norm;
  Input out;
  int width;
  float epsilon;
};

/// What the decode path's two halves of a hyper-connection share. Each stream is cut into slices,
/// and the first half leaves a sum for each. The norm's factor is applied to those sums.
struct HyperSums {
  static constexpr int kMaxSlices = 16;
  static constexpr int kMaxWidth = 5120;  // what that many slices of ten warps cover

  const float* residual;
  const float* norm;
  int rows, width, streams, rank;
  int stream_slices;
  float* sums;  // [rows, slices, stride()]: of `down`, of `inject`, and last of the squares of X

  LODE_SHARED int slices() const { return streams * stream_slices; }
  LODE_SHARED int stride() const { return rank + 2 * kMaxStreams; }
};

/// Block (x, y, z) takes eight rows by one tile of `down` or `inject` over slice z.
struct HyperDown {
  static constexpr int kWarpGroups = 4;
  static constexpr int kMaxWarps = 16;

  Stage stage;
  HyperSums sums;
  Factor down, inject;
  int warp_bytes;
};

/// Block (x, y) makes group y of eight rows of x. Each stream has two warps, one for each tile.
struct HyperUp {
  static constexpr int kThreads = 384;

  Stage stage;
  HyperSums sums;
  Factor up;
  int warp_bytes;
  int input_pitch;  // of the low-rank input, which all warps share
  float epsilon;
  Input out;
  float* gains;  // or null
};

/// On the prompt path, what lies between the two products. A block takes a row.
struct HyperActivate {
  Stage stage;
  const float* low;  // [rows, rank + kMaxStreams]: down U, inject U
  int rank, streams;
  Input out;
  float* gains;  // or null
};

/// On the prompt path, x from `up`'s product and U. Block (x, row).
struct HyperMix {
  Stage stage;
  const float* mix;
  Input normalised;
  int width, streams;
  Input out;
};

}  // namespace lode::gpu
