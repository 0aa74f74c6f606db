// Gated DeltaNet between its projections (DeltaNetWeights).
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// What a sequence keeps for one value head. A decode pass leaves S as it was before the window,
/// and keeps what each row does to it. The next pass applies those that turned out to be final.
struct DeltaState {
  static constexpr int kHead = 128;  // s
  static constexpr int kTaps = 4;    // K

  using Head = Floats4[kHead / 4];
  using Inputs = Head[kTaps - 1 + kMaxWindow][3];  // u of q, k and v: before the rows, then in them

  /// S ← γ S + key changeᵀ
  struct Update {
    Head key, change;
    float gamma;
    float beta, match;  // β and key · query, for the row's own output
  };

  Floats4 matrix[kHead * kHead / 4];  // S, in the order of the decode kernel's registers
  Inputs inputs;
  Update updates[kMaxWindow];

  LODE_SHARED float& cell(int key, int column) {
    return matrix[(key / 32 * 4 + key % 4) * 256 + column / 4 * 8 + key % 32 / 4][column % 4];
  }
};

/// What the kernels of one layer share.
struct DeltaLayer {
  static constexpr int kHead = DeltaState::kHead;
  static constexpr int kTaps = DeltaState::kTaps;

  DeltaState* states;      // [slots, value heads]
  const float* projected;  // [rows, stride]: qkv, gate, alpha, beta
  int stride;
  int key_heads, value_heads;
  const float* conv;
  const float* decay;
  const float* decay_bias;
  const float* norm;
  float epsilon;
  bool silu_gate;
  Input out;

  LODE_SHARED DeltaState& state(int slot, int head) const {
    return states[slot * value_heads + head];
  }
};

/// The decode path. Block (h, span) takes one value head through the span's rows.
struct DeltaNet {
  static constexpr int kThreads = kMaxWindow * kLanes;

  struct Shared {
    DeltaState::Inputs inputs;
    Floats4 taps[3][DeltaState::kHead];
    DeltaState::Update updates[kMaxWindow];  // `change` holds v until the row has met S
    DeltaState::Head queries[kMaxWindow];
    DeltaState::Head outputs[kMaxWindow];
  };

  Stage stage;
  DeltaLayer layer;
  const SpanEntry* spans;
};

}  // namespace lode::gpu
