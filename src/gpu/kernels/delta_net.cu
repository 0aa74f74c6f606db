#include "gpu/kernels/delta_parts.cuh"

namespace lode::gpu {
namespace {

constexpr int kHistoryTaps = DeltaState::kTaps - 1;
using Shared = DeltaNet::Shared;
using Update = DeltaState::Update;

/// S in registers. A thread holds 16 keys of four value columns, and eight lanes share those
/// columns.
class StateMatrix {
 public:
  LODE_DEVICE void load_from(const DeltaState& state) {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      cells_[i] = load_once(&state.matrix[i * DeltaNet::kThreads + thread()]);
  }

  LODE_DEVICE void store_to(DeltaState& state) const {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      store_once(&state.matrix[i * DeltaNet::kThreads + thread()], cells_[i]);
  }

  /// Completes a row's update, and finds its output from S as it is before that.
  LODE_DEVICE void meet(Update& update, const DeltaState::Head& query,
                        DeltaState::Head& out) const {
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
  LODE_DEVICE static void for_each_key(const DeltaState::Head& head, Visit&& visit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Floats4 four = head[8 * i + thread() % 8];
#pragma unroll
      for (int j = 0; j < 4; ++j) visit(4 * i + j, four[j]);
    }
  }

  /// Sᵀ head.
  LODE_DEVICE Floats4 times(const DeltaState::Head& head) const {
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
LODE_DEVICE void move_inputs(DeltaState::Inputs& to, const DeltaState::Inputs& from, int first) {
  if (warp() > kValue) return;
  Floats4 rows[kHistoryTaps];
#pragma unroll
  for (int r = 0; r < kHistoryTaps; ++r) rows[r] = from[first + r][warp()][lane()];
#pragma unroll
  for (int r = 0; r < kHistoryTaps; ++r) to[r][warp()][lane()] = rows[r];
}

/// The lane's four channels of a row, after the convolution.
LODE_DEVICE Floats4 convolved(const Shared& shared, int row, Part part) {
  Floats4 taps[4];
  Floats4 inputs[DeltaState::kTaps];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    taps[i] = shared.taps[part][i * kLanes + lane()];
    inputs[i] = shared.inputs[row + i][part][lane()];
  }
  return convolve(taps, inputs);
}

/// A warp makes a row's query and key.
LODE_DEVICE void prepare_keys(Shared& shared, int row) {
  Floats4 query = convolved(shared, row, kQuery);
  Floats4 key = convolved(shared, row, kKey);
  const float query_factor = length_factor(query, kQuery);
  const float key_factor = length_factor(key, kKey);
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

}  // namespace

LODE_KERNEL(DeltaNet, DeltaNet::kThreads, 2) {
  auto& shared = shared_as<Shared>();
  const DeltaLayer& layer = args.layer;
  const int head = block().x;
  const int own = whole_warp();
  const SpanEntry span = fresh(args.spans + block().y);
  DeltaState& state = layer.state(span.slot, head);

  // The last window's final rows are applied while this one's projections are made.
  const int channels = column_of(layer, head, lesser<int>(own, kValue)) + 4 * lane();
  if (own <= kValue) {
#pragma unroll
    for (int c = 0; c < 4; ++c)
      copy_async(&shared.taps[own][c * kLanes + lane()],
                 layer.conv + DeltaState::kTaps * (channels + c));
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
  const float decay = layer.decay[head];
  const float decay_bias = layer.decay_bias[head];
  const auto norm = load<Floats4>(layer.norm + 4 * lane());
  await_all_copies();
  sync_block();
#pragma unroll 1
  for (int r = 0; r < span.pending; ++r) matrix.apply(shared.updates[r]);
  matrix.store_to(state);
  move_inputs(state.inputs, shared.inputs, 0);

  // With few rows, the warps that make no query and key make the values.
  const int value_row = own ^ kMaxWindow / 2;
  const float* rows = pinned(element(layer.projected, span.first_row, layer.stride));
  await_inputs(args.stage);
#pragma unroll 1
  for (int r = 0; own <= kValue && r < span.count; ++r) {
    copy_async(&shared.inputs[kHistoryTaps + r][own][lane()],
               element(rows, r, layer.stride, channels));
  }
  Floats2 rates = {};  // alpha and beta
  if (value_row < span.count) {
    const float* at = element(rows, value_row, layer.stride, column_of(layer, head, kRates));
    rates = {{at[0], at[layer.value_heads]}};
  }
  const auto gates = load<Floats4>(element(rows, lesser(own, span.count - 1), layer.stride,
                                           column_of(layer, head, kGate) + 4 * lane()));
  await_all_copies();
  sync_block();

  if (own < span.count) prepare_keys(shared, own);
  if (value_row < span.count) {
    Update& update = shared.updates[value_row];
    update.change[lane()] = convolved(shared, value_row, kValue);
    const float gamma = quick_exp(log_decay(rates[0], decay, decay_bias));
    if (lane() == 0) {
      update.gamma = gamma;
      update.beta = sigmoid(rates[1]);
    }
  }
  sync_block();

#pragma unroll 1
  for (int r = 0; r < span.count; ++r) {
    matrix.meet(shared.updates[r], shared.queries[r], shared.outputs[r]);
    if (r + 1 < span.count) matrix.apply(shared.updates[r]);
  }
  sync_block();

  if (own < span.count)
    finish_head(layer, span.first_row + own, head, shared.outputs[own][lane()], norm, gates);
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
