// Feed-forward branches, dense and routed (FeedForwardWeights, ExpertWeights).
#pragma once

#include "gpu/kernels/products.hpp"

namespace lode::gpu {

/// One of a row's k routed experts, or after those the shared one.
struct alignas(16) Choice {
  const uint8_t* gate;
  const uint8_t* up;
  const uint8_t* down;
  float weight;
  int expert;
};

/// Chooses experts. A warp takes a row.
struct Route {
  static constexpr int kMaxExperts = 16 * kLanes;
  static constexpr int kMaxUsed = kLanes - 1;

  Stage stage;
  const float* logits;  // [rows, experts + 1]: the router's, then the shared expert's
  int rows, experts, used;
  const uint8_t* const* gates;  // the experts' addresses
  const uint8_t* const* ups;
  const uint8_t* const* downs;
  Choice* choices;  // [rows, used + 1]
};

// On the decode path each row's experts are multiplied by that row alone. That is cheaper than a
// full tile, and rows that chose the same expert find its weights in the L2 cache.

/// silu(gate x) ⊙ up x. Block (x, y, z) makes group x for choice y of row z: a quarter of its warps
/// take each of the four tiles.
struct ExpertsUp {
  static constexpr int kMaxWarps = 20;

  Stage stage;
  Factor factors[2][2];  // [routed, shared][gate, up]
  const Choice* choices;
  int used;
  Input input;
  Input out;  // [rows, used + 1]
  int grid_bytes, warp_bytes;
  int down_bytes;  // of a routed expert, to be prefetched
};

/// The weighted sum of `down`'s products. Block (x, row) takes a tile, with a warp for each choice.
struct ExpertsDown {
  Stage stage;
  Factor routed, shared;
  const Choice* choices;
  int used;
  Input input;
  int grid_bytes, warp_bytes;  // the shared expert's buffer comes last, and may be larger
  Deposit deposit;
};

/// On the prompt path, one block sorts the rows' choices by expert into jobs for Multiply. Unused
/// jobs are empty.
struct GroupChoices {
  static constexpr int kThreads = 1024;

  Stage stage;
  const Choice* choices;
  int rows, experts, used;
  int* order;
  ExpertJob* jobs;
  int job_count;
};

/// silu(gate) ⊙ up. A block takes a row.
struct Activate {
  Stage stage;
  const float* products;  // [rows, 2 width]: gate, up
  int width;
  Input out;
};

/// Deposits the prompt path's y: `own`, or with `choices` its weighted sum with `routed`. Block
/// (x, row).
struct Combine {
  Stage stage;
  const float* own;     // [rows, width]
  const float* routed;  // [rows, used, width]
  const Choice* choices;
  int used;
  Deposit deposit;
};

}  // namespace lode::gpu
