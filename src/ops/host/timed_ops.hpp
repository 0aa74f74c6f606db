// Profiling on the host.
#pragma once

#include <string_view>
#include <vector>

#include "ops/backend.hpp"
#include "ops/host/routing.hpp"

namespace lode::host {

/// Passes each operation on, and adds its time and the size of its matrices to `stages`.
class TimedOps final : public Ops {
 public:
  /// `routing` is where `inner` leaves its choice of experts.
  TimedOps(Ops& inner, const Routing& routing, std::vector<StageTime>& stages)
      : inner_(inner), routing_(routing), stages_(stages) {}

  void embed(const Matrix& table) override;
  void add_ngram(const NgramWeights& weights) override;
  void read(const ReadWeights& weights) override;
  void delta_net(const DeltaNetWeights& weights) override;
  void attention(const AttentionWeights& weights) override;
  void feed_forward(const FeedForwardWeights& weights) override;
  void experts(const ExpertWeights& weights) override;
  void head(const Matrix& weights, HeadRows rows) override;
  void sample() override;
  void join(const JoinWeights& weights) override;
  void propose(int step) override;
  void follow() override { inner_.follow(); }

 private:
  StageTime& time(std::string_view name, std::initializer_list<Matrix> matrices,
                  const std::function<void()>& operation);

  Ops& inner_;
  const Routing& routing_;
  std::vector<StageTime>& stages_;
};

}  // namespace lode::host
