// The sizes and constants of a model. Comments give the symbols that the contracts in this folder
// use. A part that the model lacks has all sizes 0.
#pragma once

#include <array>
#include <cstdint>

#include "base/portable.hpp"

namespace lode {

struct AttentionShape {
  int layers = 0;               // layers with a KV cache, the draft layer included
  int query_heads = 0;          // Hq
  int kv_heads = 0;             // Hkv
  int head_size = 0;            // d
  int rope_size = 0;            // r: the leading values of a head that turn
  float rope_base = 0;          // θ
  bool adjacent_pairs = false;  // values turn in pairs (2i, 2i+1) rather than (i, i + r/2)
  bool gated = false;           // each head's query is followed by d values of output gate
};

/// The indices of a Place.
enum Axis : uint8_t { kTime, kRow, kColumn };

/// Which axis each of rope's pairs turns by.
struct PlaceShape {
  int row_pairs = 0;     // sh
  int column_pairs = 0;  // sw

  LODE_SHARED Axis of_pair(int i) const {
    if (i % 3 == 1 && i < 3 * row_pairs) return kRow;
    return i % 3 == 2 && i < 3 * column_pairs ? kColumn : kTime;
  }
};

struct IndexerShape {
  int heads = 0;       // Hi
  int head_size = 0;   // di
  int block_size = 0;  // R, in tokens
  int budget = 0;      // B, in tokens
};

struct DeltaNetShape {
  int layers = 0;
  int key_heads = 0;       // Hk
  int value_heads = 0;     // Hv
  int head_size = 0;       // s
  int taps = 0;            // K
  bool silu_gate = false;  // the output gate is silu(z) rather than σ(z)

  int channels() const { return (2 * key_heads + value_heads) * head_size; }  // Z
};

struct ExpertShape {
  int count = 0;  // E
  int used = 0;   // k
  int width = 0;  // F
};

struct NgramShape {
  int order = 0;  // N, which is also the dilation of the convolution
  int heads = 0;  // table rows a token: (N-1) P
  int taps = 0;   // Kp
};

struct Shape {
  int width = 0;       // D
  int streams = 1;     // C
  int low_rank = 0;    // ρ
  int vocabulary = 0;  // V
  int emittable = 0;   // ids from here up are padding: they have logits, but are never picked
  int ffn_width = 0;   // of the dense feed-forward, or of the shared expert
  float epsilon = 0;   // ε
  AttentionShape attention;
  IndexerShape indexer;
  DeltaNetShape delta_net;
  ExpertShape experts;
  NgramShape ngram;
  PlaceShape places{};

  int residual_width() const { return streams * width; }
};

}  // namespace lode
