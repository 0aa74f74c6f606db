// Gated DeltaNet between its projections (DeltaNetWeights).
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Block (h, span) takes one value head through the span's rows, eight at a time.
///
/// A decode pass leaves S as it was before the window, and keeps what each row does to it. The next
/// pass applies those that turned out to be final, while it waits for its own.
struct DeltaNet {
  static constexpr int kHead = 128;  // s
  static constexpr int kTaps = 4;    // K
  static constexpr int kThreads = kMaxWindow * kLanes;

  using Head = Floats4[kHead / 4];
  using Inputs = Head[kTaps - 1 + kMaxWindow][3];  // u of q, k and v: before the rows, then in them

  /// S ← γ S + key changeᵀ
  struct Update {
    Head key, change;
    float gamma;
    float beta, match;  // β and key · query, for the row's own output
  };

  /// What a sequence keeps for one value head.
  struct State {
    Floats4 matrix[kHead * kHead / 4];  // S, in the order of the threads' registers
    Inputs inputs;
    Update updates[kMaxWindow];
  };

  struct Shared {
    Inputs inputs;
    Floats4 taps[3][kHead];
    Update updates[kMaxWindow];  // `change` holds v until the row has met S
    Head queries[kMaxWindow];
    Head outputs[kMaxWindow];
  };

  Stage stage;
  const SpanEntry* spans;
  State* states;           // [slots, value heads]
  const float* projected;  // [rows, stride]: qkv, gate, alpha, beta
  int stride;
  const float* conv;
  const float* decay;
  const float* decay_bias;
  const float* norm;
  int key_heads;
  float epsilon;
  bool silu_gate;
  bool commits;  // every row is final
  Input out;
};

}  // namespace lode::gpu
