// How a branch reads the residual (ReadWeights).
#pragma once

#include "gpu/kernels/products.hpp"

namespace lode::gpu {

/// srms(X; norm). Block (c, row) takes one stream, and a thread up to kFours times four values.
struct Normalise {
  static constexpr int kFours = 2;

  Stage stage;
  const float* residual;
  const float* norm;
  Input out;
  int width;
  float epsilon;
};

/// What the decode path's two kernels for a hyper-connection share. The first leaves a sum over
/// each half of each stream, and the second applies the norm's factors to those sums.
struct HyperSums {
  static constexpr int kSlices = 2 * kMaxStreams;

  const float* residual;
  const float* norm;
  int rows, width, streams, rank;
  float* sums;  // [rows, columns(), kSlices]: of `down`, of `inject`, and last of the squares of X

  LODE_SHARED int columns() const { return rank + kMaxStreams + 1; }
};

/// Block (x, y, z) takes eight rows by one tile of `down` or `inject` over slice z.
struct HyperDown {
  static constexpr int kWarpGroups = 4;
  static constexpr int kMaxWarps = 12;
  static constexpr int kMaxWidth = 2 * kMaxWarps * kWarpGroups * kGroup;
  static constexpr int kInputPitch = pitch_for(kWarpGroups * sizeof(SplitGroup));
  static constexpr int kResults = kTileRows + 4;  // for a row of input: a tile, and the squares

  /// A warp's shared memory holds its results, its input and its panel.
  LODE_SHARED static int warp_bytes_before_panel(int inputs) {
    return inputs * (kResults * static_cast<int>(sizeof(float)) + kInputPitch);
  }

  Stage stage;
  HyperSums sums;
  Factor factors[2];  // down, inject
  int warp_bytes;
};

/// Block (x, y) makes group y of eight rows of x. Each stream has two warps, one for each tile.
/// Shared memory holds the warps' results, their buffers and the low-rank input.
struct HyperUp {
  static constexpr int kThreads = 352;
  static constexpr int kResults = kMaxStreams * kGroup;  // for a row of input
  static constexpr int kResultBytes = kTileInputs * kResults * sizeof(float);

  Stage stage;
  HyperSums sums;
  Factor up;
  float epsilon;
  Input out;
  float* gains;  // or null
};

/// On the prompt path, what lies between the two products. A block takes a row.
struct HyperActivate {
  Stage stage;
  const float* low;  // [HyperSums::kSlices, rows, rank + kMaxStreams]: down U, inject U
  int rank, streams;
  Input out;
  float* gains;  // or null
};

}  // namespace lode::gpu
