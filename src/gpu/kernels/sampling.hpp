// Picking tokens (Sampler). Many blocks summarise slices of a row, and one block then looks only at
// the slices that can matter.
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// A row's Steering, which stays in host memory.
struct alignas(16) AdjustmentList {
  const Adjustment* entries;
  int count;
  const uint32_t* mask;  // TokenMask::words, or null

  LODE_SHARED bool any() const { return count != 0 || mask != nullptr; }
};

struct alignas(16) Slice {
  static constexpr int kTokens = 256;

  float top;    // the largest logit, or +inf if there is a NaN
  Token best;   // the first token that has it
  float total;  // Σ exp(z - top)
};

struct LogitRows {
  const float* logits;  // [rows, vocabulary]
  int vocabulary, emittable;
  const AdjustmentList* adjustments;  // or null
  float* adjusted;                    // [rows, vocabulary], written for rows with adjustments
  Slice* slices;                      // [rows, slice_count()]

  LODE_SHARED int slice_count() const { return ceil_div(emittable, Slice::kTokens); }
};

/// Block (x, row) has a warp for each slice.
struct Summarise {
  static constexpr int kWarps = 8;

  Stage stage;
  LogitRows rows;
};

/// A block takes a row. The pick becomes the next token of its Row.
struct Pick {
  static constexpr int kThreads = 512;
  static constexpr int kSharedBytes = 13312;  // and an int for each slice

  Stage stage;
  LogitRows logits;
  const SpanEntry* spans;
  Row* rows;       // one for each row of logits
  Row* pass_rows;  // if not null, `rows` are copies of the last row of each span here
  Token* picks;    // for Ops::sample, else null
  Proposal*
      proposals;  // for Ops::propose: [rows, kMaxWindow]. The Row moves on, as for Ops::follow
};

}  // namespace lode::gpu
