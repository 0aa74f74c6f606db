#include "gpu/kernels/delta_net.hpp"
#include "gpu/kernels/staging.cuh"

namespace lode::gpu {
namespace {

constexpr int kHead = DeltaNet::kHead;
constexpr int kHistoryTaps = DeltaNet::kTaps - 1;
using Shared = DeltaNet::Shared;
using Update = DeltaNet::Update;

enum Part : uint8_t { kQuery, kKey, kValue, kGate, kRates };

/// Where a row of the projections has the block's head of `part`.
LODE_DEVICE int column_of(const DeltaNet& args, int part) {
  if (part < kValue) return (part * args.key_heads + block().x % args.key_heads) * kHead;
  const int first = (2 * args.key_heads + (part - kValue) * blocks().x) * kHead;
  return first + block().x * (part == kRates ? 1 : kHead);
}

LODE_DEVICE float dot(const Floats4& a, const Floats4& b) {
  return fmaf(a[0], b[0], a[1] * b[1]) + fmaf(a[2], b[2], a[3] * b[3]);
}

/// S in registers. A thread holds 16 keys of four value columns, and eight lanes share those
/// columns.
class StateMatrix {
 public:
  LODE_DEVICE void load_from(const DeltaNet::State& state) {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      cells_[i] = load_once(&state.matrix[i * DeltaNet::kThreads + thread()]);
  }

  LODE_DEVICE void store_to(DeltaNet::State& state) const {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      store_once(&state.matrix[i * DeltaNet::kThreads + thread()], cells_[i]);
  }

  /// Completes a row's update, and finds its output from S as it is before that.
  LODE_DEVICE void meet(Update& update, const DeltaNet::Head& query, DeltaNet::Head& out) const {
    Floats4 change = update.change[columns()];
    Floats4 read = times(query);
    const Floats4 recalled = times(update.key);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      change[c] = update.beta * fmaf(-update.gamma, recalled[c], change[c]);
      read[c] = fmaf(change[c], update.match, update.gamma * read[c]);
    }
    sync_warp();
    if (thread() % 8 == 0) {
      update.change[columns()] = change;
      out[columns()] = read;
    }
    sync_warp();
  }

  LODE_DEVICE void apply(const Update& update) {
    const Floats4 change = update.change[columns()];
    const float gamma = update.gamma;
    for_each_key(update.key, [&](int i, float key) {
#pragma unroll
      for (int c = 0; c < 4; ++c) cells_[i][c] = fmaf(key, change[c], gamma * cells_[i][c]);
    });
  }

 private:
  LODE_DEVICE static int columns() { return thread() / 8; }

  template <class Visit>
  LODE_DEVICE static void for_each_key(const DeltaNet::Head& head, Visit&& visit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Floats4 four = head[8 * i + thread() % 8];
#pragma unroll
      for (int j = 0; j < 4; ++j) visit(4 * i + j, four[j]);
    }
  }

  /// Sᵀ head.
  LODE_DEVICE Floats4 times(const DeltaNet::Head& head) const {
    Floats4 sums = {};
    for_each_key(head, [&](int i, float key) {
#pragma unroll
      for (int c = 0; c < 4; ++c) sums[c] = fmaf(cells_[i][c], key, sums[c]);
    });
#pragma unroll
    for (int c = 0; c < 4; ++c) sums[c] = lane_sum<8>(sums[c]);
    return sums;
  }

  Floats4 cells_[16] = {};
};

/// Makes three rows of u the history of `to`. The first three warps take q, k and v, and each lane
/// only ever its own four channels, so rows may overlap.
LODE_DEVICE void move_inputs(DeltaNet::Inputs& to, const DeltaNet::Inputs& from, int first) {
  if (warp() > kValue) return;
  Floats4 rows[kHistoryTaps];
#pragma unroll
  for (int r = 0; r < kHistoryTaps; ++r) rows[r] = from[first + r][warp()][lane()];
#pragma unroll
  for (int r = 0; r < kHistoryTaps; ++r) to[r][warp()][lane()] = rows[r];
}

/// The lane's four channels of a row, after the convolution.
LODE_DEVICE Floats4 convolved(const Shared& shared, int row, Part part) {
  Floats4 inputs[DeltaNet::kTaps];
#pragma unroll
  for (int tap = 0; tap < DeltaNet::kTaps; ++tap)
    inputs[tap] = shared.inputs[row + tap][part][lane()];
  Floats4 out;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    out[c] = silu(dot(shared.taps[part][c * kLanes + lane()],
                      {{inputs[0][c], inputs[1][c], inputs[2][c], inputs[3][c]}}));
  }
  return out;
}

/// A warp makes a row's query and key.
LODE_DEVICE void prepare_keys(Shared& shared, int row) {
  Floats4 query = convolved(shared, row, kQuery);
  Floats4 key = convolved(shared, row, kKey);
  const float query_factor = quick_inverse_root(kHead * (lane_sum(dot(query, query)) + 1e-6F));
  const float key_factor = quick_inverse_root(lane_sum(dot(key, key)) + 1e-6F);
  const float match = lane_sum(dot(query, key)) * query_factor * key_factor;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    query[c] *= query_factor;
    key[c] *= key_factor;
  }
  shared.queries[row][lane()] = query;
  shared.updates[row].key[lane()] = key;
  if (lane() == 0) shared.updates[row].match = match;
}

LODE_DEVICE float softplus(float x) { return x > 20 ? x : log1pf(quick_exp(x)); }

}  // namespace

LODE_KERNEL(DeltaNet, DeltaNet::kThreads, 2) {
  auto& shared = shared_as<Shared>();
  const int head = block().x;
  const int own = whole_warp();
  const SpanEntry span = fresh(args.spans + block().y);
  DeltaNet::State& state = *element(args.states, span.slot, blocks().x, head);

  const int channels = column_of(args, lesser<int>(own, kValue)) + 4 * lane();
  if (own <= kValue) {
#pragma unroll
    for (int c = 0; c < 4; ++c)
      copy_async(&shared.taps[own][c * kLanes + lane()],
                 args.conv + DeltaNet::kTaps * (channels + c));
#pragma unroll
    for (int r = 0; r < kHistoryTaps; ++r) shared.inputs[r][own][lane()] = {};
  }
  copy_together(reinterpret_cast<uint8_t*>(shared.updates), state.updates,
                span.pending * sizeof(Update), thread(), threads());
  StateMatrix matrix;
  if (span.start != 0) {
    matrix.load_from(state);
    move_inputs(shared.inputs, state.inputs, span.pending);
  }
  const int column = thread() % kHead;
  const float decay = args.decay[head];
  const float decay_bias = args.decay_bias[head];
  const float norm = args.norm[column];
  await_all_copies();
  sync_block();
#pragma unroll 1
  for (int r = 0; r < span.pending; ++r) matrix.apply(shared.updates[r]);
  const auto keep_state = [&] {
    matrix.store_to(state);
    move_inputs(state.inputs, shared.inputs, 0);
  };
  if (!args.commits) keep_state();

  // With few rows, the warps that make no query and key make the values.
  const int value_row = own ^ kMaxWindow / 2;
  const float* rows = pinned(element(args.projected, span.first_row, args.stride));
  Floats2 rates = {};  // alpha and beta
  const auto fetch = [&](int first) {
    const int count = lesser(span.count - first, kMaxWindow);
    if (value_row < count) {
      const float* at = element(rows, first + value_row, args.stride, column_of(args, kRates));
      rates = {{at[0], at[blocks().x]}};
    }
#pragma unroll 1
    for (int r = 0; own <= kValue && r < count; ++r) {
      copy_async(&shared.inputs[kHistoryTaps + r][own][lane()],
                 element(rows, first + r, args.stride, channels));
    }
  };
  await_inputs(args.stage);
  fetch(0);

  for (int first = 0; first < span.count; first += kMaxWindow) {
    const int count = lesser(span.count - first, kMaxWindow);
    // In the end a thread finishes one column of every other row.
    const auto own_row = [&](int i) { return 2 * i + own / (kHead / kLanes); };
    Floats4 gates;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      gates[i] = own_row(i) < count ? *element(rows, first + own_row(i), args.stride,
                                               column_of(args, kGate) + column)
                                    : 0;
    }
    await_all_copies();
    sync_block();

    if (own < count) prepare_keys(shared, own);
    if (value_row < count) {
      Update& update = shared.updates[value_row];
      update.change[lane()] = convolved(shared, value_row, kValue);
      const float gamma = quick_exp(decay * softplus(rates[0] + decay_bias));
      if (lane() == 0) {
        update.gamma = gamma;
        update.beta = sigmoid(rates[1]);
      }
    }
    sync_block();

    if (args.commits) {
      move_inputs(shared.inputs, shared.inputs, count);
      fetch(first + kMaxWindow);
    }
#pragma unroll 1
    for (int r = 0; r < count; ++r) {
      matrix.meet(shared.updates[r], shared.queries[r], shared.outputs[r]);
      if (args.commits || r + 1 < count) matrix.apply(shared.updates[r]);
    }
    sync_block();

#pragma unroll 1
    for (int i = 0; own_row(i) < count; ++i) {
      const DeltaNet::Head& out = shared.outputs[own_row(i)];
      const float factor =
          inverse_rms(lane_sum(dot(out[lane()], out[lane()])), kHead, args.epsilon);
      const float gate = args.silu_gate ? silu(gates[0]) : sigmoid(gates[0]);
      store_input(args.out, span.first_row + first + own_row(i), head * kHead + column,
                  out[column / 4][column % 4] * factor * norm * gate);
      gates = {{gates[1], gates[2], gates[3]}};
    }
  }

  if (args.commits) return keep_state();
  if (const int row = kMaxWindow - 1 - own; row < span.count) {
    Update& kept = state.updates[row];
    kept.key[lane()] = shared.updates[row].key[lane()];
    kept.change[lane()] = shared.updates[row].change[lane()];
    if (lane() == 0) kept.gamma = shared.updates[row].gamma;
#pragma unroll
    for (int part = kQuery; part <= kValue; ++part)
      state.inputs[kHistoryTaps + row][part][lane()] =
          shared.inputs[kHistoryTaps + row][part][lane()];
  }
}

}  // namespace lode::gpu
