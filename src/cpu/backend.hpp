// The operations, in terms of the CPU's kernels.
#pragma once

#include <map>
#include <vector>

#include "cpu/kv_cache.hpp"
#include "cpu/products.hpp"
#include "cpu/weight_store.hpp"
#include "ops/host/host_backend.hpp"

namespace lode::cpu {

/// Prompts and decode windows take the same path, so their results are the same bytes too.
class CpuBackend final : public host::HostBackend {
 public:
  CpuBackend(const Shape& shape, const Capacity& capacity, int threads, const Kernels& kernels);
  /// Refuses a shape that the kernels cannot run.
  static size_t working_bytes(const Shape& shape, const Capacity& capacity, int threads);

  using HostBackend::adopt;
  Matrix adopt(const Matrix& weights, Use use) override { return weights_.adopt(weights, use); }
  StateMap state_map() override;

 private:
  void multiply(const Matrix& weights, Rows in, Rows out) override;
  void look_up(const Matrix& table, Token token, std::span<float> out) const override;

  void read(const ReadWeights& weights) override;
  void delta_net(const DeltaNetWeights& weights) override;
  void attention(const AttentionWeights& weights) override;
  void feed_forward(const FeedForwardWeights& weights) override;
  void experts(const ExpertWeights& weights) override;

  /// rms on each run of `size` values. `weight` is as long as one of them, or as all.
  void normalise(Vector x, Vector weight, int size, float epsilon, float* out) const;
  /// y = weights · in, and then X_c += g_c y.
  void write_branch(const Matrix& weights, Rows in);
  FeedForward dense_network(const FeedForwardWeights& weights);
  /// The convolution's weights, by tap and then by channel.
  Vector taps_of(Vector conv);

  const Kernels& kernels_;
  WeightStore weights_;
  Products products_;
  KvCache kv_cache_;
  std::vector<float> query_key_norm_;  // makes rms the normalisation of DeltaNet's q and k
  std::map<const float*, std::vector<float>> taps_;
  std::vector<FeedForward> networks_;
};

}  // namespace lode::cpu
