// The weights of each operation, with its formula.
//
//   σ(x) = 1 / (1 + e^-x)      silu(x) = x σ(x)      softplus(x) = ln(1 + e^x)
//   rms(x; w) = w ⊙ x / sqrt(mean(x²) + ε)
//   srms(X; w) = rms on each of the C streams of X alone, stream c taking w[cD : (c+1)D]
//   rope(v, t) turns the i-th pair of v's first r values by the angle p θ^(-2i/r),
//              with p the pair's axis of place_of(t), which is t itself until an image comes
//
// X is the residual, x a branch's input, y its output and t the row's position.
#pragma once

#include <array>
#include <span>

#include "formats/matrix.hpp"

namespace lode {

using Vector = std::span<const float>;

/// How a branch reads the residual. Without `down` it is a plain norm:
///
///     x = rms(X; norm)        g = 1
///
/// With it, a hyper-connection (`inject` is absent where no branch follows):
///
///     U = srms(X; norm)       M = σ(up silu(down U / C))
///     x = Σ_c M_c ⊙ U_c / C   g = 2 σ(inject U / C)
struct ReadWeights {
  Vector norm;
  Matrix down, up, inject;
};

/// Gated DeltaNet. With u_t = qkv x, which is 0 before the sequence starts:
///
///     q ‖ k ‖ v = silu(Σ_j conv[channel, j] u_{t-(K-1)+j})        Hk, Hk and Hv heads of s
///     q_a ← q_a / sqrt(Σ q_a² + 1e-6) / sqrt(s)       k_a ← k_a / sqrt(Σ k_a² + 1e-6)
///     β = σ(beta x)       γ = exp(decay ⊙ softplus(alpha x + decay_bias))
///
/// Value head h uses key head a = h mod Hk, and owns an s×s float32 matrix S that starts as 0:
///
///     S ← γ_h S           S ← S + k_a (β_h (v_h - Sᵀ k_a))ᵀ
///     o_h = rms(Sᵀ q_a; norm) ⊙ σ((gate x)_h)         y = out o
struct DeltaNetWeights {
  int index = 0;  // among the layers of this kind
  Matrix qkv, gate, alpha, beta, out;
  Vector conv, decay, decay_bias, norm;
};

/// Chooses the positions J that a row attends to. Block b is the positions bR … bR+R-1:
///
///     key_b = rope(rms(mean of (key x) over block b; key_norm), bR)
///     a_h = rope(rms((query x)_h; query_norm), t)
///     score_b = Σ_h max(0, a_h · key_b) / sqrt(di)                b < n = floor((t+1) / R)
///     J = the best min(n, B/R) blocks, the lower b winning a tie, and the tail nR … t
struct IndexerWeights {
  Matrix query, key;
  Vector query_norm, key_norm;
};

/// Attention over J, which is 0 … t without an indexer. Empty norms are skipped.
///
///     q_h = rope(rms((query x)_h; query_norm), t)
///     k_{t,n} = rope(rms((key x)_n; key_norm), t)     v_{t,n} = (value x)_n
///     o_h = σ(gate_h) ⊙ Σ_{j∈J} softmax_j(q_h · k_{j,n} / sqrt(d)) v_{j,n}      n = h / (Hq/Hkv)
///     y = out o
///
/// Without `query` it only stores k, v and the indexer's keys for later rows, and leaves X alone.
struct AttentionWeights {
  int index = 0;  // among the layers of this kind
  Matrix query, key, value, out;
  Vector query_norm, key_norm;
  IndexerWeights indexer;
};

///     y = down (silu(gate x) ⊙ up x)
struct FeedForwardWeights {
  Matrix gate, up, down;
};

/// What some packs put around the matrices of their routed experts. Empty vectors are skipped.
/// With `rotate` as in rotation.hpp:
///
///     x' = rotate(x; input_signs)
///     h = silu(gate_scales[e] gate[e] x') ⊙ up_scales[e] up[e] x'
///     expert_e(x) = down_scales[e] down[e] rotate(h; hidden_signs)
struct ExpertFrame {
  Vector input_signs, hidden_signs;
  Vector gate_scales, up_scales, down_scales;
};

/// An expert's entry among a frame's scales.
inline float scale_of(Vector scales, int expert) { return scales.empty() ? 1 : scales[expert]; }

///     T = the k largest entries of λ = router x, in falling order, the lower index winning a tie
///     w = softmax of λ over T
///     y = Σ_{e∈T} w_e expert_e(x) + σ(shared_router x) ffn(x; shared)
struct ExpertWeights {
  int index = 0;  // among the layers of this kind, of which the draft layer is the last
  Matrix router, shared_router;
  MatrixStack gate, up, down;  // not adopted by a backend that offloads
  FeedForwardWeights shared;
  ExpertFrame frame{};
};

/// A layer's routed experts in their file: gate, up and down.
using ExpertStacks = std::array<MatrixStack, 3>;

/// The hashed n-gram embedding. With e the row's table rows (Batch::ngram_rows), end to end:
///
///     ω_c = srms(key e; key_norm)_c · srms(X; query_norm)_c / sqrt(D)
///     G_c = σ(sign(ω_c) sqrt(max(|ω_c|, 1e-6))) value e
///     Y_t = srms(G; conv_norm)                                    0 before the sequence starts
///     X += G + silu(Σ_j conv[channel, j] Y_{t-(Kp-1-j)N})
struct NgramWeights {
  Matrix key, value;
  Vector key_norm, query_norm, conv_norm, conv;
};

/// The input of the draft layer. H is X where C > 1, else x; its norm spans all streams.
///
///     X_c = projection (rms(embedding[next token]; token_norm) ‖ rms(H; hidden_norm)_c)
struct JoinWeights {
  Matrix embedding, projection;
  Vector token_norm, hidden_norm;
};

}  // namespace lode
