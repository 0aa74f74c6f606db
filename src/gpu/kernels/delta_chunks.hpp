// Gated DeltaNet on the prompt path, in its chunked form.
//
// Take a chunk's rows of Q, K and V, with S as it is before them, Γ_i = γ_0 … γ_i, and
// D_ij = Γ_i / Γ_j for j ≤ i. The rows' changes U to S solve a triangular system, and all else is
// matrix products:
//
//     T = (I + β (D ⊙ K Kᵀ below the diagonal))⁻¹ β          P = D ⊙ Q Kᵀ
//     U = T (V - Γ K S)         O = Γ Q S + P U         S ← Γ_last S + Kᵀ D_last U
//
// T and P do not depend on S, so one kernel makes them for all chunks at once, and a second carries
// S through the chunks in turn. Operands are sums of two bfloat16 numbers.
#pragma once

#include "gpu/kernels/delta_net.hpp"

namespace lode::gpu {

/// What the kernels share. They take one span, whose chunks start at multiples of kRows in its
/// sequence, so that the cut into passes changes nothing.
struct DeltaChunks {
  static constexpr int kRows = kTileRows;
  static constexpr int kHead = DeltaLayer::kHead;

  /// A matrix as its high and its low parts, with rows that `load_tiles` reads without conflicts.
  template <int Width>
  struct alignas(16) Split {
    uint16_t parts[2][kRows][Width + 8];
  };

  /// For a chunk and a key head.
  struct Keys {
    Split<kHead> queries, keys;
  };

  /// For a chunk and a value head.
  struct Mixing {
    Split<kRows> solver, reader;  // T, P
    float kept[kRows];            // Γ
    float fading[kRows];          // D_last
  };

  /// The most chunks that `rows` rows can touch.
  LODE_SHARED static int most(int rows) { return rows / kRows + 2; }

  Stage stage;
  DeltaLayer layer;
  const SpanEntry* span;
  Keys* keys;       // [chunks, key heads]
  Mixing* mixings;  // [chunks, value heads]
  float* values;    // [rows, value heads, s]: V, and then O
};

/// Block (a, chunk) takes a key head, with a warp for Q, for K and for each value head's V.
struct PrepareChunks : DeltaChunks {
  static constexpr int kMaxWarps = 5;

  struct Shared {
    Keys keys;
    alignas(16) float systems[kMaxWarps][kRows][kRows + 4];
  };
};

/// Block (x, h) takes kColumns columns of a value head's S, with a warp for each tile of them.
struct CarryState : DeltaChunks {
  static constexpr int kColumns = 64;
  static constexpr int kThreads = kColumns / kTileRows * kLanes;
  static constexpr int kDepth = 3;  // chunks in shared memory

  struct Chunk {
    Keys keys;
    Mixing mixing;
    alignas(16) float values[kRows][kColumns + 4];
  };
};

/// Norms and gates O. Block (x, row) has a warp for each of some heads.
struct GateHeads {
  static constexpr int kWarps = 8;

  Stage stage;
  DeltaLayer layer;
  const float* values;
};

}  // namespace lode::gpu
