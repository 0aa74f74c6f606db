#include "gpu/kernels/rows.hpp"

#include <algorithm>

#include "gpu/products.hpp"

namespace lode::gpu {
namespace {

constexpr int kThreads = 256;

/// Blocks in which each thread takes one of `count` items of each of `rows` rows.
Work one_each(std::string_view stage, int count, int rows) {
  return {stage, {ceil_div(count, kThreads), rows}, kThreads};
}

/// For kernels whose block sums over a row: many threads when there are few rows.
int row_threads(const Pass& pass) { return pass.decodes() ? 1024 : kThreads; }

struct NgramScratch {
  NgramScratch(Arena& arena, const Load& load) {
    const Shape& shape = load.shape;
    if (shape.ngram.heads == 0) return;
    embedding = arena.take_input(load.rows, shape.width);
    projected = arena.take<float>(load.rows, shape.streams + 1, shape.width);
    gates = arena.take<float>(load.rows, shape.streams);
    normalised = arena.take<float>(load.rows, shape.residual_width());
  }

  Input embedding{};
  float* projected = nullptr;
  float* gates = nullptr;
  float* normalised = nullptr;
};

struct JoinScratch {
  JoinScratch(Arena& arena, const Load& load)
      : joined(arena.take_either_input(load.rows * load.shape.streams, 2 * load.shape.width)) {}

  Input joined;
};

}  // namespace

size_t ngram_scratch(const Load& load) { return measure<NgramScratch>(load); }
size_t join_scratch(const Load& load) { return measure<JoinScratch>(load); }

void embed(const Pass& pass, const Matrix& table) {
  pass.queue.add(
      Embed{
          {}, pass.store.table(table), pass.values.rows, pass.values.residual, pass.shape.streams},
      one_each("embedding", pass.shape.width, pass.rows));
}

void add_ngram(const Pass& pass, const NgramWeights& weights, const Matrix& table_rows) {
  const Shape& shape = pass.shape;
  Arena arena = pass.scratch();
  const NgramScratch scratch(arena, pass);
  const Matrix by_token = {table_rows.data, table_rows.type, pass.rows, shape.width};
  pass.queue.add(DecodeRows{{}, pass.store.table(by_token), scratch.embedding},
                 one_each("n-grams", shape.width, pass.rows));
  multiply(pass, {"n-grams",
                  {pass.store.describe(weights.key), pass.store.describe(weights.value)},
                  scratch.embedding,
                  pass.rows,
                  scratch.projected});

  const Ngram args = {.stage = {},
                      .rows = pass.values.rows,
                      .residual = pass.values.residual,
                      .projected = scratch.projected,
                      .key_norm = weights.key_norm.data(),
                      .query_norm = weights.query_norm.data(),
                      .conv_norm = weights.conv_norm.data(),
                      .conv = weights.conv.data(),
                      .gates = scratch.gates,
                      .normalised = scratch.normalised,
                      .history = pass.memory.ngram_history,
                      .width = shape.width,
                      .taps = shape.ngram.taps,
                      .dilation = shape.ngram.order,
                      .epsilon = shape.epsilon};
  pass.queue.add(
      NgramGate{args},
      {"n-grams", {shape.streams, pass.rows}, row_threads(pass), sizeof(float[4][kLanes])});
  pass.queue.add(
      NgramConvolve{args},
      {"n-grams", {shape.streams, pass.rows, ceil_div(shape.width, kThreads)}, kThreads});
  remember(pass, scratch.normalised, shape.residual_width(), shape.residual_width(),
           pass.memory.ngram_history);
}

void remember(const Pass& pass, const float* values, int width, int stride, float* history) {
  pass.queue.add(Remember{{}, pass.values.rows, values, width, stride, history},
                 one_each("history", width / 4, pass.rows));
}

void join(const Pass& pass, const JoinWeights& weights) {
  const Shape& shape = pass.shape;
  Arena arena = pass.scratch();
  const DeviceMatrix projection = pass.store.describe(weights.projection);
  const Input joined = only_for(JoinScratch(arena, pass).joined, projection);
  pass.queue.add(Join{.stage = {},
                      .table = pass.store.table(weights.embedding),
                      .rows = pass.values.rows,
                      .residual = pass.values.residual,
                      .x = pass.values.x,
                      .token_norm = weights.token_norm.data(),
                      .hidden_norm = weights.hidden_norm.data(),
                      .streams = shape.streams,
                      .epsilon = shape.epsilon,
                      .out = joined},
                 {"draft input",
                  {shape.streams, pass.rows},
                  row_threads(pass),
                  sizeof(float) * (2 * kLanes + shape.width)});
  multiply(pass,
           {"draft input", {projection}, joined, pass.rows * shape.streams, pass.values.residual});
}

void keep_last(const Pass& pass, bool accepted_only) {
  const RowValues& from = pass.values;
  const RowValues& to = pass.memory.last;
  const int width = pass.shape.residual_width();
  pass.queue.add(KeepLast{{},
                          pass.span_table,
                          accepted_only,
                          from.rows,
                          from.residual,
                          from.x,
                          width,
                          to.rows,
                          to.residual,
                          to.x},
                 one_each("last rows", width / 4, pass.spans));
}

}  // namespace lode::gpu
