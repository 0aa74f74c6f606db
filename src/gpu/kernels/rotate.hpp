#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// `rotate` of ops/rotation.hpp, from the SplitGroups of rows of input. A warp takes a run, so `to`
/// may be `from`.
struct Rotate {
  static constexpr int kWarps = 4;

  Stage stage;
  Input from, to;
  const float* signs;
  int runs;  // in a row
  int rows;
  int period;  // after each so many rows, one is passed over
};

}  // namespace lode::gpu
