#include "cpu/backend.hpp"

#include <algorithm>
#include <array>

#include "cpu/parallel.hpp"
#include "ops/host/arithmetic.hpp"
#include "ops/rotation.hpp"

namespace lode::cpu {
namespace {

using host::part;
using host::product;

Weights find(const Matrix& adopted) { return adopted ? WeightStore::find(adopted) : Weights(); }

}  // namespace

size_t CpuBackend::working_bytes(const Shape& shape, const Capacity& capacity, int threads) {
  for (const int size : {shape.attention.head_size, shape.delta_net.head_size}) {
    if (size % kWidestVector != 0) {
      reject(
          "the model has heads of {} values, but the CPU needs a multiple of {}: use --device "
          "reference",
          size, kWidestVector);
    }
  }
  return HostBackend::working_bytes(shape, capacity, threads) +
         Products::bytes(shape, capacity, threads) +
         KvCache::bytes(shape.attention, capacity, threads);
}

CpuBackend::CpuBackend(const Shape& shape, const Capacity& capacity, int threads,
                       const Kernels& kernels)
    : HostBackend(shape, capacity, threads),
      kernels_(kernels),
      weights_(kernels, pool_),
      products_(shape, capacity, kernels, pool_),
      kv_cache_(shape.attention, capacity, kernels, pool_) {
  const size_t size = product(shape.delta_net.key_heads, shape.delta_net.head_size);
  const auto s = static_cast<float>(std::max(1, shape.delta_net.head_size));
  query_key_norm_.resize(size, 1 / s);
  query_key_norm_.resize(2 * size, 1 / std::sqrt(s));
}

void CpuBackend::multiply(const Matrix& weights, Rows in, Rows out) {
  products_.project(in, {{find(weights), out}});
}

void CpuBackend::look_up(const Matrix& table, Token token, std::span<float> out) const {
  WeightStore::look_up(find(table), token, out);
}

void CpuBackend::normalise(Vector x, Vector weight, int size, float epsilon, float* out) const {
  for (size_t i = 0; i < x.size(); i += size) {
    kernels_.normalise(&x[i], &weight[i < weight.size() ? i : 0], size, epsilon, out + i);
  }
}

void CpuBackend::write_branch(const Matrix& weights, Rows in) {
  products_.project(in, {{find(weights), branch_}}, {residual_, gains_});
}

void CpuBackend::read(const ReadWeights& weights) {
  scratch_.clear();
  const int width = shape_.width;
  const Rows u = weights.down ? scratch_rows(residual_.width) : input_;
  for_each_row(pool_, pass_.size(), [&](int row) {
    normalise(residual_[row], weights.norm, width, shape_.epsilon, u[row].data());
  });
  if (!weights.down) {
    std::ranges::fill(gains_.all(), 1.0F);
    return;
  }

  const float share = 1 / static_cast<float>(shape_.streams);
  const Rows low = scratch_rows(weights.down.rows);
  const Rows mix = scratch_rows(residual_.width);
  products_.project(u, {{find(weights.down), low}, {find(weights.inject), gains_}});
  for_each_row(pool_, pass_.size(), [&](int row) {
    float* const values = low[row].data();
    for (float& value : low[row]) value *= share;
    kernels_.apply_gate(Gate::kSigmoid, values, values, low.width, values);
    for (float& gain : gains_[row]) gain = 2 * host::sigmoid(gain * share);
  });
  multiply(weights.up, low, mix);
  for_each_row(pool_, pass_.size(), [&](int row) {
    kernels_.apply_gate(Gate::kSigmoid, mix[row].data(), u[row].data(), u.width, u[row].data());
    std::ranges::fill(input_[row], 0.0F);
    for (int c = 0; c < shape_.streams; ++c) {
      kernels_.add_scaled(input_[row].data(), share, part(u[row], c, width).data(), width);
    }
  });
}

Vector CpuBackend::taps_of(Vector conv) {
  std::vector<float>& transposed = taps_[conv.data()];
  if (transposed.empty()) {
    const size_t taps = product(shape_.delta_net.taps);
    transposed.resize(conv.size());
    for (size_t i = 0; i < conv.size(); ++i) {
      transposed[i % taps * (conv.size() / taps) + i / taps] = conv[i];
    }
  }
  return transposed;
}

void CpuBackend::delta_net(const DeltaNetWeights& weights) {
  scratch_.clear();
  const DeltaNetShape& shape = shape_.delta_net;
  const int s = shape.head_size;
  const Rows u = scratch_rows(shape.channels());
  const Rows z = scratch_rows(shape.value_heads * s);
  const Rows alpha = scratch_rows(shape.value_heads);
  const Rows beta = scratch_rows(shape.value_heads);
  products_.project(input_, {{find(weights.qkv), u},
                             {find(weights.gate), z},
                             {find(weights.alpha), alpha},
                             {find(weights.beta), beta}});

  const Vector taps = taps_of(weights.conv);
  const Rows steps = scratch_rows(host::DeltaState::input_width(shape));
  for_each_row(pool_, pass_.size(), [&](int row) {
    std::array<const float*, kHistory> past{};
    for (int j = 0; j < shape.taps; ++j) {
      const int position = pass_.row(row).position - (shape.taps - 1) + j;
      past[j] = conv_history_.at(weights.index, pass_.span_of(row), u, position).data();
    }
    const std::span<float> step = steps[row];
    kernels_.convolve(std::span(past).first(shape.taps), taps.data(), u.width, step.data());
    normalise(step.first(query_key_norm_.size()), query_key_norm_, s, 1e-6F / static_cast<float>(s),
              step.data());
    find_gates(weights, alpha[row], beta[row], step.subspan(u.width));
  });
  conv_history_.save(weights.index, pass_, u);

  const Rows o = scratch_rows(z.width);
  delta_state_.advance(weights.index, pass_, steps, o, kernels_.recur, pool_);
  for_each_row(pool_, pass_.size(), [&](int row) {
    normalise(o[row], weights.norm, s, shape_.epsilon, o[row].data());
    kernels_.apply_gate(shape.silu_gate ? Gate::kSilu : Gate::kSigmoid, z[row].data(),
                        o[row].data(), o.width, o[row].data());
  });
  write_branch(weights.out, o);
}

void CpuBackend::attention(const AttentionWeights& weights) {
  scratch_.clear();
  const AttentionShape& shape = shape_.attention;
  const int d = shape.head_size;
  const Rows queries = scratch_rows(weights.query.rows);
  const Rows keys = scratch_rows(weights.key.rows);
  const Rows values = scratch_rows(weights.value.rows);
  products_.project(
      input_,
      {{find(weights.query), queries}, {find(weights.key), keys}, {find(weights.value), values}});

  for_each_row(pool_, pass_.size(), [&](int row) {
    const auto place = [&](std::span<float> head, Vector norm) {
      if (!norm.empty()) normalise(head, norm, d, shape_.epsilon, head.data());
      rope_.apply(turns_[row], head);
    };
    for (int h = 0; h < shape.query_heads && weights.query; ++h) {
      place(part(queries[row], shape.gated ? 2 * h : h, d), weights.query_norm);
    }
    for (int n = 0; n < shape.kv_heads; ++n) place(part(keys[row], n, d), weights.key_norm);
    kv_cache_.store(weights.index, pass_.span_of(row), pass_.row(row).position, keys[row],
                    values[row]);
  });

  const std::span<const host::Selection> selections = select_positions(weights);
  if (!weights.query) return;
  const Rows o = scratch_rows(shape.query_heads * d);
  kv_cache_.attend({weights.index, pass_, selections, queries, o});
  write_branch(weights.out, o);
}

FeedForward CpuBackend::dense_network(const FeedForwardWeights& weights) {
  return {find(weights.gate),
          find(weights.up),
          find(weights.down),
          input_,
          scratch_rows(weights.up.rows),
          branch_};
}

void CpuBackend::feed_forward(const FeedForwardWeights& weights) {
  scratch_.clear();
  const FeedForward network = dense_network(weights);
  products_.feed_forward({&network, 1}, {residual_, gains_});
}

void CpuBackend::experts(const ExpertWeights& weights) {
  scratch_.clear();
  const int width = shape_.width;
  const Rows logits = scratch_rows(shape_.experts.count);
  const Rows shared_logit = scratch_rows(1);
  products_.project(input_,
                    {{find(weights.router), logits}, {find(weights.shared_router), shared_logit}});
  routing_.route(logits, pool_);

  const ExpertFrame& frame = weights.frame;
  const int visits = pass_.size() * shape_.experts.used;
  const Rows in = scratch_.rows(visits, width);
  const Rows hidden = scratch_.rows(visits, shape_.experts.width);
  const Rows out = scratch_.rows(visits, width);
  for_each_row(pool_, pass_.size(), [&](int row) {
    for (const auto& choice : routing_.choices(row)) {
      std::ranges::copy(input_[row], in[choice.visit].begin());
      rotate(in[choice.visit], frame.input_signs);
    }
  });
  networks_.assign(1, dense_network(weights.shared));
  for (const auto& [e, first, count] : routing_.queues()) {
    networks_.push_back({WeightStore::expert(weights.gate, e, frame.gate_scales),
                         WeightStore::expert(weights.up, e, frame.up_scales),
                         WeightStore::expert(weights.down, e, frame.down_scales),
                         in.slice(first, count), hidden.slice(first, count),
                         out.slice(first, count), frame.hidden_signs});
  }
  products_.feed_forward(networks_);

  for_each_row(pool_, pass_.size(), [&](int row) {
    const float shared_gate = host::sigmoid(shared_logit[row][0]);
    for (float& value : branch_[row]) value *= shared_gate;
    for (const auto& choice : routing_.choices(row)) {
      kernels_.add_scaled(branch_[row].data(), choice.weight, out[choice.visit].data(), width);
    }
    add_branch(row);
  });
}

}  // namespace lode::cpu
