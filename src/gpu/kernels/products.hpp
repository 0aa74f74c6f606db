// Products of weight matrices with rows of input.
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Several matrices with the same input. The blocks of all of them are numbered in one sequence.
struct Products {
  static constexpr int kMost = 5;

  struct Target {
    Factor factor;
    float* out;  // [rows, stride]
    int stride;
    int rows, inputs;  // that a block takes
  };

  Input input;
  int rows;
  int first_blocks[kMost];  // past the last target, the number of blocks
  Target targets[kMost];

  LODE_SHARED int target_of(int block) const {
    int index = 0;
    for (int i = 1; i < kMost; ++i) index += block >= first_blocks[i] ? 1 : 0;
    return index;
  }
};

/// The decode path. Block (x, y) takes some rows of input by some tiles of weights, and its warps
/// divide the columns. If `deposit` has a residual, the result goes there and not to `out`.
///
/// Shared memory holds the lookup table, the input, the warps' results and their buffers.
struct Project {
  static constexpr int kMaxWarps = 12;

  Stage stage;
  Deposit deposit;
  Products products;
};

/// The same, for one row.
struct ProjectOne : Project {};

/// Rows that chose the same expert, as a range of Multiply::order.
struct alignas(16) ExpertJob {
  int expert, first, count;
};

/// The prompt path. Block (x, y) takes kRows rows of weights by kInputs rows of input.
///
/// With `jobs`, y counts those instead, and each target's `data` is a table of the experts'
/// addresses. Entry i of `order` is then a row of the output, whose input is row i / `fan_out`.
struct Multiply {
  static constexpr int kWarps = 4;
  static constexpr int kWarpTiles = 2;
  static constexpr int kRows = kWarps * kWarpTiles * kTileRows;
  static constexpr int kInputs = 64;

  Stage stage;
  const ExpertJob* jobs;
  const int* order;
  int fan_out;
  Products products;
};

}  // namespace lode::gpu
