// Products of weight matrices with rows of input.
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Turns rows of a file into patches. A warp takes a patch.
struct Repack {
  static constexpr int kWarps = 8;

  Stage stage;
  Table from;
  DeviceMatrix to;
};

/// Several matrices with the same input. The blocks of all of them are numbered in one sequence.
struct Products {
  static constexpr int kMost = 5;

  struct Target {
    Factor factor;
    float* out;  // [rows, stride]
    int stride;
    int tile_bits;  // a block takes 2 to this many tiles
    int inputs;     // and this many rows of input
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

/// The decode path. Block (x, y, z) takes some rows of input by some tiles of weights, and its
/// warps divide slice z of the columns, which is all that a target's matrix describes. If `deposit`
/// has a residual, the result goes there and not to `out`.
///
/// Shared memory holds the zeros, the warps' buffers, the lookup table, the input and the results.
struct Project {
  static constexpr int kMaxWarps = 8;

  Stage stage;
  Deposit deposit;
  Products products;
};

/// For blocks of at most this many rows of input. Fewer are cheaper.
struct ProjectOne : Project {};
struct ProjectFour : Project {};
struct ProjectEight : Project {};

}  // namespace lode::gpu
