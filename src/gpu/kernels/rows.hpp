// Kernels that bring rows in or move them about: tokens, n-grams and the draft layer's input.
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Copies a pass's tables out of host memory.
struct Fetch {
  Stage stage;
  const Words4* from;
  Words4* to;
  int count;
};

/// Ops::embed. Block (x, row).
struct Embed {
  Stage stage;
  Table table;
  const Row* rows;
  float* residual;
  int streams;
};

/// Decodes table rows of one token, laid end to end, as a row of input. Block (x, row).
struct DecodeRows {
  Stage stage;
  Table table;
  Input out;
};

/// The part of NgramWeights after the projections. Block (c, row) takes one stream.
struct Ngram {
  Stage stage;
  const Row* rows;
  float* residual;
  const float* projected;  // [rows, (streams + 1) width]: key, value
  const float* key_norm;
  const float* query_norm;
  const float* conv_norm;
  const float* conv;
  float* gates;          // [rows, streams]: what G_c is `value e` times
  float* normalised;     // [rows, streams, width]: Y
  const float* history;  // [slots, kHistory, streams, width]: Y
  int width, taps, dilation;
  float epsilon;
};
/// Makes `gates` and `normalised`.
struct NgramGate : Ngram {};
/// Adds to the residual.
struct NgramConvolve : Ngram {};

/// Copies the last kHistory rows of each span into its slot's ring. Block (x, row).
struct Remember {
  Stage stage;
  const Row* rows;
  const float* values;  // [rows, stride]
  int width, stride;
  float* history;  // [slots, kHistory, width]
};

/// The input of JoinWeights::projection, with a row for each stream. A block takes a row.
struct Join {
  Stage stage;
  Table table;
  const Row* rows;
  const float* residual;
  Input x;
  const float* token_norm;
  const float* hidden_norm;
  int streams;
  float epsilon;
  Input out;
};

/// Copies each span's last row, or with `accepted_only` its last accepted one. Block (x, span).
struct KeepLast {
  Stage stage;
  const SpanEntry* spans;
  bool accepted_only;
  const Row* rows;
  const float* residual;
  Input x;
  int residual_width;
  Row* last_rows;
  float* last_residual;
  Input last_x;
};

}  // namespace lode::gpu
