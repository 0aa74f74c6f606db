// Feed-forward branches, dense and routed (FeedForwardWeights, ExpertWeights).
#pragma once

#include "gpu/kernels/multiply.hpp"

namespace lode::gpu {

enum class Whereabouts : int16_t {
  kHeld,
  kArriving,  // PullExperts is writing it
  kHost,      // the CPU computes it, and Choice::down points at the result
};

/// One of a row's k routed experts, or after those the shared one.
struct alignas(16) Choice {
  const uint8_t* gate;
  const uint8_t* up;
  const uint8_t* down;
  float weight;
  int16_t expert;
  Whereabouts whereabouts;
};

/// Chooses experts. A block takes a row, with a thread for each expert.
struct Route {
  static constexpr int kMaxExperts = 512;
  static constexpr int kMaxUsed = 15;
  static constexpr int kMaxSlices = 4;

  struct Shared {
    alignas(16) uint32_t warp_tops[kMaxExperts / kLanes];
    alignas(16) uint64_t candidates[kMaxExperts];
    alignas(16) float shares[kMaxUsed + 1];
    uint32_t count;
  };

  Stage stage;
  const float* logits;  // [slices, rows, experts + 1]: the router's, then the shared expert's
  int slices, experts, used;
  const uint8_t* const* gates;  // the experts' addresses
  const uint8_t* const* ups;
  const uint8_t* const* downs;
  Choice* choices;  // [rows, used + 1]
};

/// silu(gate x) ⊙ up x on the decode path. Block (x, row, z) makes group x for one choice. Its
/// warps divide gate and up, their two tiles, and the columns.
///
/// A second row costs a block little, so an even row's block also serves the next row if that chose
/// the same expert. Other rows that did find its weights in the L2 cache.
struct ExpertsUp {
  static constexpr int kMaxParts = 3;
  using Results = float[kMaxParts][2][2][kGroup];  // by part, gate or up, and row

  /// Shared memory for a matrix's lookup table and input.
  LODE_SHARED static int room_bytes(const DeviceMatrix& matrix) {
    return matrix.grid_bytes + 2 * pitch_for(matrix.input_bytes());
  }

  Stage stage;
  const Choice* choices;
  Input inputs[2];  // routed, shared
  Input out;        // [rows, used + 1]
  int used;
  bool follows_pull;  // for which only the blocks of arriving experts wait

  int room, buffer_bytes;  // the largest that the factors need
  Factor factors[2][2];    // [routed, shared][gate, up]
};

/// The weighted sum of `down`'s products. Block (row, y) takes some tiles, with a warp for each
/// choice.
struct ExpertsDown {
  /// The shared expert's warp comes last, and may take more than the others.
  LODE_SHARED static int warp_bytes(const Factor& factor) {
    return factor.matrix.input_bytes() + factor.buffer_bytes;
  }

  Stage stage;
  Factor factors[2];  // routed, shared
  const Choice* choices;
  int used;
  Input input;
  int tiles;  // in a block, with no more rows than it has threads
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

/// silu(gate) ⊙ up. Block (row, y).
struct Activate {
  Stage stage;
  const float* products;  // [rows, 2 width]: gate, up
  int width;
  Input out;
};

/// Deposits the prompt path's y: Deposit::branch, or with `choices` its weighted sum with `routed`.
/// Block (x, row), with four columns in each thread.
struct Combine {
  Stage stage;
  const float* routed;  // [rows, used, width]
  const Choice* choices;
  int used;
  Deposit deposit;
};

}  // namespace lode::gpu
