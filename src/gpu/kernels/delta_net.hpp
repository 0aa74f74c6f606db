// Gated DeltaNet between its projections (DeltaNetWeights).
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Block (h, span) takes one value head through the span's rows.
///
/// A decode pass leaves S as it was before the window, and keeps the rows' small inputs. The next
/// pass applies those that turned out to be final, while it waits for its own.
struct DeltaNet {
  static constexpr int kHead = 128;  // s
  static constexpr int kTaps = 4;    // K
  static constexpr int kThreads = 512;

  /// What a row does to S.
  struct alignas(16) Update {
    float key[kHead], value[kHead];
    float beta, gamma;
  };

  /// What a sequence keeps for one value head.
  struct State {
    Floats4 matrix[kHead * kHead / 4];                // S, in the order of the threads' registers
    float inputs[kTaps - 1 + kMaxWindow][3 * kHead];  // u: before the window, then within it
    Update updates[kMaxWindow];
  };

  struct Shared {
    Update updates[kMaxWindow];
    alignas(16) float queries[kMaxWindow][kHead];
    alignas(16) float outputs[kMaxWindow][kHead];
    float gates[kMaxWindow][kHead];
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
