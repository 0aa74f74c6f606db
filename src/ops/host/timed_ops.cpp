#include "ops/host/timed_ops.hpp"

#include <algorithm>
#include <chrono>

namespace lode::host {

StageTime& TimedOps::time(std::string_view name, std::initializer_list<Matrix> matrices,
                          const std::function<void()>& operation) {
  const auto start = std::chrono::steady_clock::now();
  operation();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const auto found = std::ranges::find(stages_, name, &StageTime::name);
  StageTime& stage =
      found != stages_.end() ? *found : stages_.emplace_back(StageTime{std::string(name)});
  ++stage.calls;
  stage.seconds += elapsed.count();
  for (const Matrix& matrix : matrices) stage.bytes += static_cast<double>(matrix.bytes());
  return stage;
}

void TimedOps::embed(const Matrix& table) {
  time("embed", {}, [&] { inner_.embed(table); });
}

void TimedOps::add_ngram(const NgramWeights& weights) {
  time("n-gram", {weights.key, weights.value}, [&] { inner_.add_ngram(weights); });
}

void TimedOps::read(const ReadWeights& weights) {
  time("read", {weights.down, weights.up, weights.inject}, [&] { inner_.read(weights); });
}

void TimedOps::delta_net(const DeltaNetWeights& weights) {
  time("delta net", {weights.qkv, weights.gate, weights.alpha, weights.beta, weights.out},
       [&] { inner_.delta_net(weights); });
}

void TimedOps::attention(const AttentionWeights& weights) {
  time("attention",
       {weights.query, weights.key, weights.value, weights.out, weights.indexer.query,
        weights.indexer.key},
       [&] { inner_.attention(weights); });
}

void TimedOps::feed_forward(const FeedForwardWeights& weights) {
  time("feed-forward", {weights.gate, weights.up, weights.down},
       [&] { inner_.feed_forward(weights); });
}

void TimedOps::experts(const ExpertWeights& weights) {
  const FeedForwardWeights& shared = weights.shared;
  StageTime& stage =
      time("experts", {weights.router, weights.shared_router, shared.gate, shared.up, shared.down},
           [&] { inner_.experts(weights); });
  const size_t each =
      weights.gate.first.bytes() + weights.up.first.bytes() + weights.down.first.bytes();
  stage.bytes += static_cast<double>(each * routing_.queues().size());
}

void TimedOps::head(const Matrix& weights, HeadRows rows) {
  time("head", {weights}, [&] { inner_.head(weights, rows); });
}

void TimedOps::sample() {
  time("sample", {}, [&] { inner_.sample(); });
}

void TimedOps::join(const JoinWeights& weights) {
  time("join", {weights.projection}, [&] { inner_.join(weights); });
}

void TimedOps::propose(int step) {
  time("propose", {}, [&] { inner_.propose(step); });
}

}  // namespace lode::host
