// The GPU's Ops: each queues kernels, and nothing runs until the backend launches the queue.
#pragma once

#include "gpu/operations.hpp"

namespace lode::gpu {

/// Where a pass leaves what the host reads, in host memory.
struct Results {
  Token* picks;         // [Memory::sampled_rows]
  Proposal* proposals;  // [slots, kMaxWindow]
};

/// How many of each result a pass makes.
struct Outcome {
  int logit_rows = 0;
  int picks = 0;
  int steps = 0;
  size_t stem = 0;  // the launches before its first `join`
};

class Recorder final : public Ops {
 public:
  /// Queues the fetching of the batch's tables, which lie at `host_tables`. It completes `pass`.
  Recorder(const Pass& pass, const Batch& batch, const uint8_t* host_tables, const Results& results,
           int logit_rows);

  void embed(const Matrix& table) override { gpu::embed(pass_, table); }
  void add_ngram(const NgramWeights& weights) override {
    gpu::add_ngram(pass_, weights, ngram_rows_);
  }
  void read(const ReadWeights& weights) override { gpu::read(pass_, weights); }
  void delta_net(const DeltaNetWeights& weights) override { gpu::delta_net(pass_, weights); }
  void attention(const AttentionWeights& weights) override { gpu::attention(pass_, weights); }
  void feed_forward(const FeedForwardWeights& weights) override {
    gpu::feed_forward(pass_, weights);
  }
  void experts(const ExpertWeights& weights) override { gpu::experts(pass_, weights); }
  void join(const JoinWeights& weights) override;
  void head(const Matrix& weights, HeadRows rows) override;
  void sample() override;
  void propose(int step) override;
  void follow() override;

  const Pass& pass() const { return pass_; }
  const Outcome& outcome() const { return outcome_; }

 private:
  float* head_logits() const;
  void pick(const AdjustmentList* adjustments, Token* picks, Proposal* proposals);

  Pass pass_;
  Results results_;
  int most_logit_rows_;
  Matrix ngram_rows_;
  const AdjustmentList* adjustments_;
  Outcome outcome_;
  HeadRows head_rows_ = HeadRows::kAll;
  int head_tokens_ = 0;
  bool verified_ = false;  // every row has been sampled
  bool drafting_ = false;  // the rows are cells of the draft layer
  bool followed_ = false;  // the rows are Memory::last
};

}  // namespace lode::gpu
