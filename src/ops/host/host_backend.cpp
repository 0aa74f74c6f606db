#include "ops/host/host_backend.hpp"

#include <algorithm>

#include "ops/host/arithmetic.hpp"
#include "ops/host/sampler.hpp"
#include "ops/host/timed_ops.hpp"

namespace lode::host {
namespace {

int ngram_layers(const Shape& shape) { return shape.ngram.heads > 0 ? 1 : 0; }

size_t row_memory_bytes(const Shape& shape, const Capacity& capacity) {
  const int row =
      shape.residual_width() + 2 * shape.width + shape.streams + shape.attention.rope_size;
  return sizeof(float) * (product(capacity.rows, row) +
                          product(capacity.logit_rows + capacity.slots, shape.vocabulary));
}

/// The intermediate values of the operation that has the most.
size_t scratch_bytes(const Shape& shape, const Capacity& capacity) {
  const AttentionShape& heads = shape.attention;
  const DeltaNetShape& delta = shape.delta_net;
  const ExpertShape& routed = shape.experts;
  const size_t read_or_join = product(2, shape.residual_width()) + product(shape.low_rank);
  const size_t ngram = product(ngram_layers(shape), 3 * shape.streams + 2, shape.width);
  const size_t delta_net =
      product(2, DeltaState::input_width(delta)) + product(2, delta.value_heads, delta.head_size);
  const size_t attention = product(3 * heads.query_heads + 2 * heads.kv_heads, heads.head_size) +
                           product(shape.indexer.heads + 1, shape.indexer.head_size);
  const size_t experts = product(routed.count + 1) + product(2, shape.ffn_width) +
                         product(routed.used, 2, routed.width + shape.width);
  return product(capacity.rows, std::max({read_or_join, ngram, delta_net, attention, experts}),
                 sizeof(float));
}

void check_reach(const char* what, int reach, int limit) {
  if (reach > limit) {
    reject("the model's {} reaches back {} positions, but Lode keeps {}", what, reach, limit);
  }
}

}  // namespace

size_t HostBackend::working_bytes(const Shape& shape, const Capacity& capacity, int threads) {
  // A ring also holds the rows that a window may give up, and in the draft layer the drafts.
  check_reach("convolution", shape.delta_net.taps - 1, kHistory - kMaxWindow);
  check_reach("n-gram convolution", (shape.ngram.taps - 1) * shape.ngram.order,
              kHistory - kMaxWindow);
  const int block = shape.indexer.block_size;
  check_reach("indexer block", block - 1, kHistory - 2 * kMaxWindow);
  if (shape.indexer.heads > 0 && (block < 1 || kPageSize % block != 0)) {
    reject("the indexer has blocks of {} tokens, but Lode needs a divisor of {}", block, kPageSize);
  }
  return row_memory_bytes(shape, capacity) + scratch_bytes(shape, capacity) +
         History::bytes(capacity.slots, shape.delta_net.layers, shape.delta_net.channels()) +
         History::bytes(capacity.slots, ngram_layers(shape), shape.residual_width()) +
         DeltaState::bytes(shape.delta_net, capacity.slots, threads) +
         Indexer::bytes(shape, capacity);
}

HostBackend::HostBackend(const Shape& shape, const Capacity& capacity, int threads)
    : shape_(shape),
      pool_(threads),
      pass_(shape, capacity),
      rope_(shape.attention, shape.places),
      routing_(shape.experts),
      conv_history_(capacity.slots, shape.delta_net.layers, shape.delta_net.channels()),
      delta_state_(shape.delta_net, capacity.slots, pool_.size()),
      scratch_(scratch_bytes(shape, capacity)),
      max_logit_rows_(capacity.logit_rows),
      row_memory_(row_memory_bytes(shape, capacity)),
      main_logits_(row_memory_.rows(capacity.logit_rows, shape.vocabulary)),
      draft_logits_(row_memory_.rows(capacity.slots, shape.vocabulary)),
      ngram_history_(capacity.slots, ngram_layers(shape), shape.residual_width()),
      indexer_(shape, capacity) {
  residual_ = row_memory_.rows(capacity.rows, shape.residual_width());
  input_ = row_memory_.rows(capacity.rows, shape.width);
  gains_ = row_memory_.rows(capacity.rows, shape.streams);
  branch_ = row_memory_.rows(capacity.rows, shape.width);
  turns_ = row_memory_.rows(capacity.rows, shape.attention.rope_size);
}

Vector HostBackend::adopt(Vector values) {
  return vectors_.emplace_back(values.begin(), values.end());
}

void HostBackend::run(const Batch& batch, const Program& program) {
  batch_ = &batch;
  pass_.begin(batch);
  fit_rows_to_pass();
  picks_.clear();
  logit_rows_.clear();
  logits_.count = main_logits_.count = 0;
  if (profiling_) {
    TimedOps timed(*this, routing_, stages_);
    program.body(timed);
  } else {
    program.body(*this);
  }
}

void HostBackend::fit_rows_to_pass() {
  for (Rows* rows : {&residual_, &input_, &gains_, &branch_, &turns_}) rows->count = pass_.size();
  for (int row = 0; row < pass_.size(); ++row) {
    rope_.find_turns(pass_.span_of(row).place(pass_.row(row).position), turns_[row]);
  }
}

void HostBackend::copy_logits(std::span<float> out) {
  const Vector all = main_logits_.all();
  if (out.size() > all.size()) {
    fail("asked for {} logits, but the head made {}", out.size(), all.size());
  }
  std::ranges::copy(all.first(out.size()), out.begin());
}

std::vector<float> HostBackend::probe(Probe what) {
  if (what == Probe::kExperts) {
    std::vector<float> experts;
    for (const Routing::Choice& choice : routing_.choices()) {
      experts.push_back(static_cast<float>(choice.expert));
    }
    return experts;
  }
  const Vector values = (what == Probe::kResidual ? residual_ : branch_).all();
  return {values.begin(), values.end()};
}

void HostBackend::set_residual(std::span<const float> values) {
  if (values.size() != residual_.all().size()) {
    fail("the residual has {} values, but {} were given", residual_.all().size(), values.size());
  }
  std::ranges::copy(values, residual_.data);
}

void HostBackend::set_profiling(bool on) {
  profiling_ = on;
  if (on) stages_.clear();
}

void HostBackend::add_branch(int row) {
  for (int c = 0; const float gain : gains_[row]) {
    add_scaled(part(residual_[row], c++, shape_.width), gain, branch_[row]);
  }
}

std::span<const Selection> HostBackend::select_positions(const AttentionWeights& weights) {
  selections_.clear();
  for (int row = 0; row < pass_.size(); ++row) {
    selections_.push_back({{}, 1, 0, pass_.row(row).position});
  }
  if (const IndexerWeights& indexer = weights.indexer; indexer.query) {
    const Rows queries = scratch_rows(indexer.query.rows);
    const Rows keys = scratch_rows(indexer.key.rows);
    multiply(indexer.key, input_, keys);
    indexer_.store(indexer, weights.index, pass_, keys, pool_);
    if (!weights.query) return {};
    multiply(indexer.query, input_, queries);
    indexer_.narrow(indexer, weights.index, pass_, queries, selections_, pool_);
  }
  return selections_;
}

void HostBackend::find_gates(const DeltaNetWeights& weights, Vector alpha, Vector beta,
                             std::span<float> out) {
  for (size_t h = 0; h < beta.size(); ++h) {
    out[h] = sigmoid(beta[h]);
    out[beta.size() + h] = std::exp(weights.decay[h] * softplus(alpha[h] + weights.decay_bias[h]));
  }
}

void HostBackend::embed(const Matrix& table) {
  pool_.run(pass_.size(), [&](int row, int) {
    const std::span<float> first = part(residual_[row], 0, shape_.width);
    const Vector seen = vector_at(pass_.row(row).position, pass_.span_of(row).images, shape_.width);
    if (seen.empty()) {
      look_up(table, pass_.row(row).token, first);
    } else {
      std::ranges::copy(seen, first.begin());
    }
    for (int c = 1; c < shape_.streams; ++c) {
      std::ranges::copy(first, part(residual_[row], c, shape_.width).begin());
    }
  });
}

void HostBackend::add_ngram(const NgramWeights& weights) {
  scratch_.clear();
  const int width = shape_.width;
  const float epsilon = shape_.epsilon;
  const Matrix& table_rows = batch_->ngram_rows;
  const Rows e = scratch_rows(width);
  if (product(table_rows.rows, table_rows.columns) != e.all().size()) {
    fail("a pass of {} rows came with {} n-gram rows of {} values", e.count, table_rows.rows,
         table_rows.columns);
  }
  dequantise(table_rows.type, table_rows.data, e.all());

  const Rows key = scratch_rows(residual_.width);
  const Rows value = scratch_rows(width);
  multiply(weights.key, e, key);
  multiply(weights.value, e, value);

  const Rows query = scratch_rows(residual_.width);
  const Rows normed = scratch_rows(residual_.width);  // Y
  const Rows gated = key;                             // G, which replaces each stream once read
  pool_.run(pass_.size(), [&](int row, int) {
    stream_rms(key[row], weights.key_norm, width, epsilon, key[row]);
    stream_rms(residual_[row], weights.query_norm, width, epsilon, query[row]);
    for (int c = 0; c < shape_.streams; ++c) {
      const float omega = dot(part(key[row], c, width), part(query[row], c, width)) /
                          std::sqrt(static_cast<float>(width));
      const float root = std::sqrt(std::max(std::abs(omega), 1e-6F));
      const float gate = sigmoid(omega == 0 ? 0 : std::copysign(root, omega));
      std::ranges::transform(value[row], part(gated[row], c, width).begin(),
                             [&](float v) { return gate * v; });
    }
    stream_rms(gated[row], weights.conv_norm, width, epsilon, normed[row]);
  });

  const int taps = shape_.ngram.taps;
  pool_.run(pass_.size(), [&](int row, int) {
    const std::span<float> sum = query[row];
    std::ranges::fill(sum, 0.0F);
    for (int j = 0; j < taps; ++j) {
      const int position = pass_.row(row).position - (taps - 1 - j) * shape_.ngram.order;
      const Vector past = ngram_history_.at(0, pass_.span_of(row), normed, position);
      for (size_t i = 0; i < sum.size(); ++i) {
        sum[i] += weights.conv[product(i, taps) + product(j)] * past[i];
      }
    }
    for (size_t i = 0; i < sum.size(); ++i) residual_[row][i] += gated[row][i] + silu(sum[i]);
  });
  ngram_history_.save(0, pass_, normed);
}

void HostBackend::head(const Matrix& weights, HeadRows rows) {
  scratch_.clear();
  logit_rows_ = pass_.head_rows(rows);
  const auto count = static_cast<int>(logit_rows_.size());
  if (count > max_logit_rows_) {
    fail("the head was given {} rows, but {} were planned", count, max_logit_rows_);
  }
  const Rows chosen = scratch_.rows(count, shape_.width);
  for (int i = 0; const int row : logit_rows_) std::ranges::copy(input_[row], chosen[i++].begin());
  Rows& logits = !picks_.empty() && rows == HeadRows::kLast ? draft_logits_ : main_logits_;
  logits.count = count;
  logits.width = weights.rows;
  logits_ = logits;
  multiply(weights, chosen, logits_);
}

Vector HostBackend::emittable_logits(int row) const {
  return part(logits_[row], 0, std::min(shape_.emittable, logits_.width));
}

void HostBackend::sample() {
  const std::vector<Steering>& steering = batch_->steering;
  const Steering none;
  picks_.resize(logit_rows_.size());
  pool_.run(logits_.count, [&](int task, int) {
    const auto i = static_cast<size_t>(task);
    const int row = logit_rows_[i];
    picks_[i] = pick_token(emittable_logits(task), i < steering.size() ? steering[i] : none,
                           pass_.span_of(row).sampler, pass_.row(row).position + 1);
  });
  pass_.accept(logit_rows_, picks_);
}

void HostBackend::join(const JoinWeights& weights) {
  scratch_.clear();
  const int width = shape_.width;
  const Rows hidden = shape_.streams > 1 ? residual_ : input_;
  const Rows joined = scratch_rows(2 * residual_.width);
  pool_.run(pass_.size(), [&](int row, int) {
    const std::span<float> token = branch_[row];
    look_up(weights.embedding, pass_.row(row).next, token);
    rms(token, weights.token_norm, shape_.epsilon, token);
    rms(hidden[row], weights.hidden_norm, shape_.epsilon, residual_[row]);
    for (int c = 0; c < shape_.streams; ++c) {
      std::ranges::copy(token, part(joined[row], 2 * c, width).begin());
      std::ranges::copy(part(residual_[row], c, width),
                        part(joined[row], 2 * c + 1, width).begin());
    }
  });
  multiply(weights.projection, joined.split(shape_.streams), residual_.split(shape_.streams));
}

void HostBackend::propose(int step) {
  if (logit_rows_ != pass_.head_rows(HeadRows::kLast)) {
    fail("propose needs the logits of each span's last row");
  }
  pool_.run(logits_.count, [&](int index, int) {
    const PlacedSpan& span = pass_.span(index);
    const int position = pass_.row(span.last).position + 2;
    pass_.propose(index, step, propose_token(emittable_logits(index), span.sampler, position));
  });
}

void HostBackend::follow() {
  for (int row = 0; const PlacedSpan& span : pass_.spans()) {
    if (span.last != row) {
      std::ranges::copy(residual_[span.last], residual_[row].begin());
      std::ranges::copy(input_[span.last], input_[row].begin());
    }
    ++row;
  }
  pass_.follow();
  fit_rows_to_pass();
}

}  // namespace lode::host
