#include "ops/reference.hpp"

#include <algorithm>

#include "ops/host/arithmetic.hpp"
#include "ops/host/host_backend.hpp"
#include "ops/host/kv_codes.hpp"
#include "ops/rotation.hpp"
#include "ops/tower_ops.hpp"

namespace lode::host {
namespace {

size_t kv_bytes(const AttentionShape& shape, const Capacity& capacity) {
  return product(capacity.pages, shape.layers, kPageSize, 2, shape.kv_heads, shape.head_size,
                 sizeof(float));
}

void recur(const DeltaStep& step, int size, float* state, float* out) {
  const Rows s{state, size, size};  // a row for each value of the key
  std::vector<float> error(step.v, step.v + size);
  for (float& value : s.all()) value *= step.gamma;
  for (int i = 0; i < size; ++i) add_scaled(error, -step.k[i], s[i]);
  for (int i = 0; i < size; ++i) add_scaled(s[i], step.k[i] * step.beta, error);
  std::fill_n(out, size, 0.0F);
  for (int i = 0; i < size; ++i) add_scaled({out, error.size()}, step.q[i], s[i]);
}

class Reference final : public HostBackend {
 public:
  Reference(const Shape& shape, const Capacity& capacity, int threads)
      : HostBackend(shape, capacity, threads),
        kv_type_(capacity.kv),
        kv_(kv_bytes(shape.attention, capacity), Pages::Size::kSmall) {}

  using HostBackend::adopt;
  Matrix adopt(const Matrix& weights, Use /*use*/) override { return weights; }

  StateMap state_map() override {
    StateMap map = shared_state("reference 1, " + kv_format(kv_type_, "float32"));
    map.pages.add(kv_.data(), kv_bytes(shape_.attention, {.pages = 1}));
    return map;
  }

 private:
  void multiply(const Matrix& weights, Rows in, Rows out) override {
    constexpr int kRowsPerTask = 16;
    pool_.run(ceil_div(weights.rows, kRowsPerTask), [&](int task, int) {
      const int first = task * kRowsPerTask;
      const int count = std::min(kRowsPerTask, weights.rows - first);
      std::vector<float> values(product(count, weights.columns));
      dequantise(weights.type, weights.row(first), values);
      const Rows decoded{values.data(), count, weights.columns};
      for (int row = 0; row < in.count; ++row) {
        for (int i = 0; i < count; ++i) out[row][product(first + i)] = dot(decoded[i], in[row]);
      }
    });
  }

  void look_up(const Matrix& table, Token token, std::span<float> out) const override {
    dequantise(table.type, table.row(token), out);
  }

  Rows project(const Matrix& weights, Rows in) {
    const Rows out = scratch_.rows(in.count, weights.rows);
    multiply(weights, in, out);
    return out;
  }

  template <class Body>
  void for_each_row(const Body& body) {
    pool_.run(pass_.size(), [&](int row, int) { body(row); });
  }

  void read(const ReadWeights& weights) override {
    scratch_.clear();
    if (!weights.down) {
      for_each_row(
          [&](int row) { rms(residual_[row], weights.norm, shape_.epsilon, input_[row]); });
      std::ranges::fill(gains_.all(), 1.0F);
      return;
    }
    const auto streams = static_cast<float>(shape_.streams);
    const Rows u = scratch_rows(residual_.width);
    for_each_row([&](int row) {
      stream_rms(residual_[row], weights.norm, shape_.width, shape_.epsilon, u[row]);
    });
    const Rows low = project(weights.down, u);
    for (float& value : low.all()) value = silu(value / streams);
    const Rows mix = project(weights.up, low);
    for_each_row([&](int row) {
      const std::span<float> x = input_[row];
      std::ranges::fill(x, 0.0F);
      for (size_t i = 0; i < u[row].size(); ++i) {
        x[i % x.size()] += sigmoid(mix[row][i]) * u[row][i] / streams;
      }
    });
    if (weights.inject) {
      multiply(weights.inject, u, gains_);
      for (float& gain : gains_.all()) gain = 2 * sigmoid(gain / streams);
    }
  }

  void delta_net(const DeltaNetWeights& weights) override {
    scratch_.clear();
    const DeltaNetShape& shape = shape_.delta_net;
    const int s = shape.head_size;
    const Rows u = project(weights.qkv, input_);
    const Rows z = project(weights.gate, input_);
    const Rows alpha = project(weights.alpha, input_);
    const Rows beta = project(weights.beta, input_);

    const Rows steps = scratch_rows(DeltaState::input_width(shape));
    for_each_row([&](int row) {
      const std::span<float> qkv = part(steps[row], 0, shape.channels());
      std::ranges::fill(qkv, 0.0F);
      for (int j = 0; j < shape.taps; ++j) {
        const int position = pass_.row(row).position - (shape.taps - 1) + j;
        const Vector past = conv_history_.at(weights.index, pass_.span_of(row), u, position);
        for (size_t i = 0; i < qkv.size(); ++i) {
          qkv[i] += weights.conv[product(i, shape.taps) + product(j)] * past[i];
        }
      }
      for (float& value : qkv) value = silu(value);
      for (int a = 0; a < 2 * shape.key_heads; ++a) {
        const std::span<float> head = part(qkv, a, s);
        float length = std::sqrt(dot(head, head) + 1e-6F);
        if (a < shape.key_heads) length *= std::sqrt(static_cast<float>(s));
        for (float& value : head) value /= length;
      }
      find_gates(weights, alpha[row], beta[row], steps[row].subspan(qkv.size()));
    });
    conv_history_.save(weights.index, pass_, u);

    const Rows o = scratch_rows(z.width);
    delta_state_.advance(weights.index, pass_, steps, o, recur, pool_);
    for_each_row([&](int row) {
      for (int h = 0; h < shape.value_heads; ++h) {
        rms(part(o[row], h, s), weights.norm, shape_.epsilon, part(o[row], h, s));
      }
      for (size_t i = 0; i < o[row].size(); ++i) {
        o[row][i] *= shape.silu_gate ? silu(z[row][i]) : sigmoid(z[row][i]);
      }
    });
    multiply(weights.out, o, branch_);
    for_each_row([&](int row) { add_branch(row); });
  }

  struct Cell {
    std::span<float> key, value;
  };

  Cell cell(int layer, const PlacedSpan& span, int position, int head) const {
    const AttentionShape& shape = shape_.attention;
    const std::span<float> page =
        part(kv_.as<float>(), span.page_of(position) * shape.layers + layer,
             shape.kv_heads * kPageSize * 2 * shape.head_size);
    const int index = 2 * (head * kPageSize + position % kPageSize);
    return {part(page, index, shape.head_size), part(page, index + 1, shape.head_size)};
  }

  void attention(const AttentionWeights& weights) override {
    scratch_.clear();
    const AttentionShape& shape = shape_.attention;
    const int d = shape.head_size;
    const Rows keys = project(weights.key, input_);
    const Rows values = project(weights.value, input_);
    const std::span<const Selection> selections = select_positions(weights);

    const auto place = [&](std::span<float> head, Vector norm, int row) {
      if (!norm.empty()) rms(head, norm, shape_.epsilon, head);
      rope_.apply(turns_[row], head);
    };
    for_each_row([&](int row) {
      for (int n = 0; n < shape.kv_heads; ++n) {
        const auto [key, value] =
            cell(weights.index, pass_.span_of(row), pass_.row(row).position, n);
        std::ranges::copy(part(keys[row], n, d), key.begin());
        std::ranges::copy(part(values[row], n, d), value.begin());
        place(key, weights.key_norm, row);
        round_head(key, kv_type_.key_bits);
        round_head(value, kv_type_.value_bits);
      }
    });
    if (!weights.query) return;

    const Rows queries = project(weights.query, input_);
    const Rows o = scratch_rows(shape.query_heads * d);
    pool_.run(pass_.size() * shape.query_heads, [&](int task, int) {
      const int row = task / shape.query_heads;
      const int h = task % shape.query_heads;
      const int n = h / (shape.query_heads / shape.kv_heads);
      const Selection& positions = selections[product(row)];
      const auto cell_at = [&](int j) {
        return cell(weights.index, pass_.span_of(row), positions[j], n);
      };
      const std::span<float> query = part(queries[row], shape.gated ? 2 * h : h, d);
      place(query, weights.query_norm, row);

      std::vector<float> shares(product(positions.size()));
      for (int j = 0; float& share : shares) {
        share = dot(query, cell_at(j++).key) / std::sqrt(static_cast<float>(d));
      }
      softmax(shares);
      const std::span<float> out = part(o[row], h, d);
      std::ranges::fill(out, 0.0F);
      for (int j = 0; const float share : shares) add_scaled(out, share, cell_at(j++).value);
      if (shape.gated) {
        const Vector gate = part(queries[row], 2 * h + 1, d);
        for (size_t i = 0; i < out.size(); ++i) out[i] *= sigmoid(gate[i]);
      }
    });
    multiply(weights.out, o, branch_);
    for_each_row([&](int row) { add_branch(row); });
  }

  /// out = down (silu(gate in) ⊙ up in), with `gate` and `up` as room for the two projections. A
  /// frame also rotates `in`.
  void ffn(const FeedForwardWeights& weights, Rows in, Rows gate, Rows up, Rows out,
           const ExpertFrame& frame = {}, int expert = 0) {
    const auto scaled_product = [&](const Matrix& matrix, Vector scales, Rows from, Rows to) {
      multiply(matrix, from, to);
      for (float& value : to.all()) value *= scale_of(scales, expert);
    };
    rotate(in.all(), frame.input_signs);
    scaled_product(weights.gate, frame.gate_scales, in, gate);
    scaled_product(weights.up, frame.up_scales, in, up);
    for (size_t i = 0; i < up.all().size(); ++i) up.data[i] *= silu(gate.data[i]);
    rotate(up.all(), frame.hidden_signs);
    scaled_product(weights.down, frame.down_scales, up, out);
  }

  void feed_forward(const FeedForwardWeights& weights) override {
    scratch_.clear();
    ffn(weights, input_, scratch_rows(weights.gate.rows), scratch_rows(weights.up.rows), branch_);
    for_each_row([&](int row) { add_branch(row); });
  }

  void experts(const ExpertWeights& weights) override {
    scratch_.clear();
    routing_.route(project(weights.router, input_), pool_);

    const int visits = pass_.size() * shape_.experts.used;
    const Rows in = scratch_.rows(visits, shape_.width);
    const Rows gate = scratch_.rows(visits, shape_.experts.width);
    const Rows up = scratch_.rows(visits, shape_.experts.width);
    const Rows out = scratch_.rows(visits, shape_.width);
    for (int visit = 0; const int row : routing_.visitors()) {
      std::ranges::copy(input_[row], in[visit++].begin());
    }
    for (const auto& [e, first, count] : routing_.queues()) {
      ffn({weights.gate[e], weights.up[e], weights.down[e]}, in.slice(first, count),
          gate.slice(first, count), up.slice(first, count), out.slice(first, count), weights.frame,
          e);
    }

    const FeedForwardWeights& shared = weights.shared;
    const Rows shared_gate = project(weights.shared_router, input_);
    ffn(shared, input_, scratch_rows(shared.gate.rows), scratch_rows(shared.up.rows), branch_);
    for_each_row([&](int row) {
      for (float& value : branch_[row]) value *= sigmoid(shared_gate[row][0]);
      for (const Routing::Choice& choice : routing_.choices(row)) {
        add_scaled(branch_[row], choice.weight, out[choice.visit]);
      }
      add_branch(row);
    });
  }

  KvType kv_type_;  // by which it rounds, unless that is fp16
  Pages kv_;        // by page, layer, head and position: a key, then a value
};

class ReferenceDevice final : public Device {
 public:
  explicit ReferenceDevice(int threads) : threads_(threads > 0 ? threads : physical_cores()) {}

  std::string name() const override { return "reference (float32)"; }
  size_t free_bytes() const override { return free_ram_bytes(); }
  int prompt_rows() const override { return 256; }

  size_t working_bytes(const Shape& shape, const Capacity& capacity) const override {
    return HostBackend::working_bytes(shape, capacity, threads_) +
           kv_bytes(shape.attention, capacity);
  }

  /// Matrices stay in the mapped file, whose pages the system may drop and read again.
  size_t weight_bytes(const Matrix& /*weights*/, Use /*use*/) const override { return 0; }

  std::shared_ptr<TowerOps> open_tower() override { return open_reference_tower(threads_); }

  std::unique_ptr<Backend> open(const Shape& shape, const Capacity& capacity) override {
    working_bytes(shape, capacity);  // for its refusals
    return std::make_unique<Reference>(shape, capacity, threads_);
  }

 private:
  int threads_;
};

}  // namespace
}  // namespace lode::host

std::unique_ptr<lode::Device> lode::open_reference(int threads) {
  return std::make_unique<host::ReferenceDevice>(threads);
}
