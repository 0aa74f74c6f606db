// Products of weight matrices with rows of input.
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// A matrix, and how warps share its columns.
struct Factor {
  DeviceMatrix matrix;
  Panel panel;
  int warp_groups;
};

/// Several matrices with the same input. The tiles of all of them are numbered in one sequence.
struct Products {
  static constexpr int kMost = 5;

  struct Target {
    Factor factor;
    float* out;  // [rows, stride]
    int stride;
    int first_tile;
  } targets[kMost];
  int count;
  Input input;
  int rows;
  int grid_bytes;  // shared memory for a lookup table, ahead of the panels

  LODE_SHARED const Target& target_of(int tile) const {
    int index = count - 1;
    while (targets[index].first_tile > tile) --index;
    return targets[index];
  }
};

/// The decode path. Block (x, y) takes eight rows of input by 16 rows of weights, and its warps
/// divide the columns. If `deposit` has a residual, the result goes there and not to `out`.
struct Project {
  static constexpr int kMaxWarps = 16;

  Stage stage;
  Products products;
  int warp_bytes;
  Deposit deposit;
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
  Products products;
  const ExpertJob* jobs;
  const int* order;
  int fan_out;
};

}  // namespace lode::gpu
