#include "gpu/recorder.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "gpu/kernels/rows.hpp"
#include "gpu/products.hpp"

namespace lode::gpu {

Recorder::Recorder(const Pass& pass, const Batch& batch, const uint8_t* host_tables,
                   const Results& results, int logit_rows)
    : pass_(pass), results_(results), most_logit_rows_(logit_rows), ngram_rows_(batch.ngram_rows) {
  constexpr int kThreads = 256;
  Arena arena(pass.memory.tables);
  const BatchTables tables(arena, pass.rows, pass.spans, batch.ngram_rows.bytes());
  pass_.values.rows = tables.rows;
  pass_.span_table = tables.spans;
  pass_.places = tables.places;
  adjustments_ = tables.adjustments;
  ngram_rows_.data = tables.ngram_rows;

  const int count = static_cast<int>(arena.used() / sizeof(Words4));
  pass.queue.add(Fetch{{},
                       reinterpret_cast<const Words4*>(host_tables),
                       reinterpret_cast<Words4*>(pass.memory.tables),
                       count},
                 {"embedding", {ceil_div(count, kThreads)}, kThreads});
}

void Recorder::join(const JoinWeights& weights) {
  if (!drafting_) outcome_.stem = pass_.queue.launches().size();
  drafting_ = true;
  gpu::join(pass_, weights);
}

void Recorder::head(const Matrix& weights, HeadRows rows) {
  const bool all = rows == HeadRows::kAll;
  head_rows_ = rows;
  head_tokens_ = weights.rows;
  outcome_.logit_rows = all ? pass_.rows : pass_.spans;
  if (outcome_.logit_rows > most_logit_rows_) {
    fail("{} rows of logits exceed the {} that the GPU was opened for", outcome_.logit_rows,
         most_logit_rows_);
  }
  if (!all && !followed_) keep_last(pass_, verified_);
  project(pass_, {drafting_ ? "draft head" : "head",
                  {pass_.store.describe(weights)},
                  all ? pass_.values.x : pass_.memory.last.x,
                  outcome_.logit_rows,
                  head_logits()});
}

/// Drafts are never adjusted, so they take that room and leave the sampled logits to the host.
float* Recorder::head_logits() const {
  return outcome_.picks > 0 && head_rows_ == HeadRows::kLast ? pass_.memory.adjusted
                                                             : pass_.memory.logits;
}

void Recorder::sample() {
  pick(adjustments_, results_.picks, nullptr);
  outcome_.picks = outcome_.logit_rows;
  verified_ = head_rows_ == HeadRows::kAll;
}

void Recorder::propose(int step) {
  pick(nullptr, nullptr, results_.proposals + step);
  outcome_.steps = step + 1;
}

void Recorder::follow() {
  pass_.path = Path::kDecode;
  pass_.rows = pass_.spans;
  pass_.values = pass_.memory.last;
  ++pass_.positions;
  followed_ = true;
}

void Recorder::pick(const AdjustmentList* adjustments, Token* picks, Proposal* proposals) {
  const Memory& memory = pass_.memory;
  const int rows = outcome_.logit_rows;
  if (rows > memory.sampled_rows)
    fail("{} rows are more than the {} that can be sampled", rows, memory.sampled_rows);
  const LogitRows logits = {
      head_logits(), head_tokens_,    std::min(pass_.shape.emittable, head_tokens_),
      adjustments,   memory.adjusted, memory.slices};
  pass_.queue.add(Summarise{{}, logits}, {"sampling",
                                          {ceil_div(logits.slice_count(), Summarise::kWarps), rows},
                                          Summarise::kWarps * kLanes});

  const bool all = head_rows_ == HeadRows::kAll;
  pass_.queue.add(Pick{.stage = {},
                       .logits = logits,
                       .spans = pass_.span_table,
                       .rows = all ? pass_.values.rows : memory.last.rows,
                       .pass_rows = all || picks == nullptr ? nullptr : pass_.values.rows,
                       .picks = picks,
                       .proposals = proposals},
                  {"sampling",
                   {rows},
                   Pick::kThreads,
                   Pick::kSharedBytes + sizeof(int) * logits.slice_count()});
}

}  // namespace lode::gpu
