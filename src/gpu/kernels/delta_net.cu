#include "gpu/kernels/basics.cuh"
#include "gpu/kernels/delta_net.hpp"

namespace lode::gpu {
namespace {

constexpr int kHead = DeltaNet::kHead;
constexpr int kChannels = 3 * kHead;
constexpr int kHistoryTaps = DeltaNet::kTaps - 1;

/// S in registers. A thread holds 16 keys of two value columns, and eight lanes share those
/// columns.
class StateMatrix {
 public:
  LODE_DEVICE void load_from(const DeltaNet::State& state) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      cells_[i / 4][i % 4] = load_once(&state.matrix[i * DeltaNet::kThreads + thread()]);
  }

  LODE_DEVICE void store_to(DeltaNet::State& state) const {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      store_once(&state.matrix[i * DeltaNet::kThreads + thread()], cells_[i / 4][i % 4]);
  }

  LODE_DEVICE void apply(const DeltaNet::Update& update) {
    const Keys key(update.key);
    const auto value = load<Floats2>(update.value + column());
    const float gamma = update.gamma;
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const float delta = update.beta * fmaf(-gamma, dot(c, key), value[c]);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        float& cell = cells_[c][i / 4][i % 4];
        cell = fmaf(key.parts[i / 4][i % 4], delta, gamma * cell);
      }
    }
  }

  /// out = Sᵀ query.
  LODE_DEVICE void read(const float* query, float* out) const {
    const Keys keys(query);
    const Floats2 sums = {{dot(0, keys), dot(1, keys)}};
    if (thread() % 8 == 0) store(out + column(), sums);
  }

 private:
  struct Keys {
    Floats4 parts[4];

    LODE_DEVICE explicit Keys(const float* all) {
#pragma unroll
      for (int i = 0; i < 4; ++i) parts[i] = load<Floats4>(all + 32 * i + 4 * (thread() % 8));
    }
  };

  LODE_DEVICE static int column() { return thread() / 8 * 2; }

  LODE_DEVICE float dot(int c, const Keys& keys) const {
    Floats2 sums = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      sums[i % 2] = fmaf(cells_[c][i / 4][i % 4], keys.parts[i / 4][i % 4], sums[i % 2]);
    }
    return lane_sum<8>(sums[0] + sums[1]);
  }

  Floats4 cells_[2][4] = {};
};

LODE_DEVICE void copy_updates(DeltaNet::Update* to, const DeltaNet::Update* from, int count) {
  for (int i = thread(); i < count * static_cast<int>(sizeof *to / sizeof(Words4));
       i += threads()) {
    reinterpret_cast<Words4*>(to)[i] = reinterpret_cast<const Words4*>(from)[i];
  }
}

/// One column of the projections. The head's q, k and v have a thread for each channel, which runs
/// its convolution. The remaining threads fetch the output gate.
class Channel {
 public:
  LODE_DEVICE Channel(const DeltaNet& args, const DeltaNet::State& state, const SpanEntry& span) {
    const int part = thread() / kHead;
    const int head = part < 2 ? part * args.key_heads + block().x % args.key_heads
                              : 2 * args.key_heads + (part - 2) * blocks().x + block().x;
    column_ = head * kHead + thread() % kHead;
    if (thread() >= kChannels) return;
    taps_ = load<Floats4>(args.conv + DeltaNet::kTaps * column_);
    if (span.start == 0) return;
#pragma unroll
    for (int i = 0; i < kHistoryTaps; ++i) history_[i] = state.inputs[span.pending + i][thread()];
  }

  /// Takes `count` rows of the projections into shared memory, and into `kept` unless it is null.
  LODE_DEVICE void advance(const float* rows, int stride, int count, DeltaNet::Shared& shared,
                           DeltaNet::State* kept) {
    float inputs[kMaxWindow];
#pragma unroll
    for (int r = 0; r < kMaxWindow; ++r) inputs[r] = r < count ? rows[r * stride + column_] : 0;
    const int part = thread() / kHead;
    const int index = thread() % kHead;
#pragma unroll
    for (int r = 0; r < kMaxWindow; ++r) {
      if (r >= count) break;
      if (thread() >= kChannels) {
        shared.gates[r][index] = inputs[r];
        continue;
      }
      if (kept != nullptr) kept->inputs[kHistoryTaps + r][thread()] = inputs[r];
      float sum = taps_[kHistoryTaps] * inputs[r];
#pragma unroll
      for (int i = 0; i < kHistoryTaps; ++i) {
        sum = fmaf(taps_[i], history_[i], sum);
        history_[i] = i + 1 < kHistoryTaps ? history_[i + 1] : inputs[r];
      }
      float* out = part == 0   ? shared.queries[r]
                   : part == 1 ? shared.updates[r].key
                               : shared.updates[r].value;
      out[index] = silu(sum);
    }
  }

  LODE_DEVICE void store_history(DeltaNet::State& state) const {
    if (thread() >= kChannels) return;
#pragma unroll
    for (int i = 0; i < kHistoryTaps; ++i) state.inputs[i][thread()] = history_[i];
  }

 private:
  int column_;
  Floats4 taps_ = {};
  Floats4 history_ = {};
};

LODE_DEVICE float squares_of_head(const float* head) {
  const auto x = load<Floats4>(head + 4 * lane());
  return lane_sum((x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]));
}

/// A warp scales a head to the length `length`.
LODE_DEVICE void scale_to(float* head, float length) {
  const float factor = length * quick_inverse_root(squares_of_head(head) + 1e-6F);
#pragma unroll
  for (int i = 0; i < 4; ++i) head[4 * lane() + i] *= factor;
}

LODE_DEVICE float softplus(float x) { return x > 20 ? x : log1pf(quick_exp(x)); }

}  // namespace

LODE_KERNEL(DeltaNet, DeltaNet::kThreads, 1) {
  auto& shared = shared_as<DeltaNet::Shared>();
  const int head = block().x;
  const SpanEntry span = fresh(args.spans + block().y);
  DeltaNet::State& state = *element(args.states, span.slot, blocks().x, head);

  StateMatrix matrix;
  if (span.start != 0) matrix.load_from(state);
  Channel channel(args, state, span);
  const float decay = args.decay[head];
  const float decay_bias = args.decay_bias[head];
  const float norm = args.norm[thread() % kHead];
  copy_updates(shared.updates, state.updates, span.pending);
  sync_block();
  for (int r = 0; r < span.pending; ++r) matrix.apply(shared.updates[r]);
  if (!args.commits) {
    matrix.store_to(state);
    channel.store_history(state);
  }
  sync_block();
  await_inputs(args.stage);

  for (int first = 0; first < span.count; first += kMaxWindow) {
    const int count = lesser(span.count - first, kMaxWindow);
    const float* rows = element(args.projected, span.first_row + first, args.stride);
    const int rate_row = threads() - 1 - thread();
    const float* rates = rows + (rate_row + 1) * args.stride - 2 * blocks().x + head;
    const float alpha = rate_row < count ? rates[0] : 0;
    const float beta = rate_row < count ? rates[blocks().x] : 0;
    channel.advance(rows, args.stride, count, shared, args.commits ? nullptr : &state);
    if (rate_row < count) {
      shared.updates[rate_row].gamma = quick_exp(decay * softplus(alpha + decay_bias));
      shared.updates[rate_row].beta = sigmoid(beta);
    }
    sync_block();
    if (const int r = warp() / 2; r < count) {
      const bool is_key = warp() % 2 != 0;
      scale_to(is_key ? shared.updates[r].key : shared.queries[r], is_key ? 1 : 1 / sqrtf(kHead));
    }
    sync_block();

    for (int r = 0; r < count; ++r) {
      matrix.apply(shared.updates[r]);
      matrix.read(shared.queries[r], shared.outputs[r]);
    }
    if (!args.commits) copy_updates(state.updates, shared.updates, count);
    sync_block();

    const int column = thread() % kHead;
    for (int r = thread() / kHead; r < count; r += threads() / kHead) {
      const float factor = inverse_rms(squares_of_head(shared.outputs[r]), kHead, args.epsilon);
      const float z = shared.gates[r][column];
      const float gate = args.silu_gate ? silu(z) : sigmoid(z);
      store_input(args.out, span.first_row + first + r, head * kHead + column,
                  shared.outputs[r][column] * factor * norm * gate);
    }
    if (args.commits) sync_block();
  }
  if (args.commits) {
    matrix.store_to(state);
    channel.store_history(state);
  }
}

}  // namespace lode::gpu
