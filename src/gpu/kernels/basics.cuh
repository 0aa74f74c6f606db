// What most kernels need: their place in the chain of kernels, reductions, and the writing of
// products' inputs.
#pragma once

#include "formats/types/floats.hpp"
#include "gpu/kernels/simt.cuh"

namespace lode::gpu {

template <class T>
LODE_DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
LODE_DEVICE T greater(T a, T b) {
  return a > b ? a : b;
}

LODE_DEVICE int lane() { return thread() & (kLanes - 1); }
LODE_DEVICE int warp() { return static_cast<unsigned>(thread()) / kLanes; }
LODE_DEVICE int warps() { return static_cast<unsigned>(threads()) / kLanes; }

/// The same as warp(), for the whole warp to call. The compiler then knows that all lanes agree on
/// it, and keeps what follows from it out of their registers.
LODE_DEVICE int whole_warp() { return shuffle(warp(), 0); }

/// A lane's place in a tensor-core tile: g and t of simt.cuh.
LODE_DEVICE int tile_line() { return lane() >> 2; }
LODE_DEVICE int tile_quad() { return lane() & 3; }

template <class T>
LODE_DEVICE T& shared_as() {
  return *reinterpret_cast<T*>(shared_bytes());
}

template <class T>
LODE_DEVICE void store(void* at, T value) {
  *static_cast<T*>(at) = value;
}

/// Element `column` of row `row`, which may lie more than 2^31 elements in.
template <class T>
LODE_DEVICE T* element(T* rows, int row, int width, int column = 0) {
  return rows + (static_cast<int64_t>(row) * width + column);
}

/// A kernel starts while the one before it still runs. Until it calls this, it may read only what
/// that one does not write: weights, the state left by earlier passes, and (with `fresh`) tables
/// from earlier in the pass. It writes nothing that the other touches.
///
/// The next kernel starts from here and no sooner, since waiting blocks take room from working
/// ones.
LODE_DEVICE void await_inputs(const Stage& stage) {
  const bool stamps = stage.stamp != nullptr && (thread() | block().x | block().y | block().z) == 0;
  await_earlier_kernels();
  allow_next_kernel();
  if (stamps) *stage.stamp = nanoseconds();
}

LODE_DEVICE void await_all_copies() {
  commit_copies();
  await_copies<0>();
}

/// Reads a value of whole chunks with `load`.
template <class T, class Load>
LODE_DEVICE T read_pack(const T* at, Load&& load) {
  static_assert(alignof(T) % sizeof(Words4) == 0);
  struct {
    Words4 words[sizeof(T) / sizeof(Words4)];
  } copy;
#pragma unroll
  for (size_t i = 0; i < sizeof(T) / sizeof(Words4); ++i) {
    copy.words[i] = load(reinterpret_cast<const Words4*>(at) + i);
  }
  return bits_as<T>(copy);
}

template <class T>
LODE_DEVICE T fresh(const T* at) {
  return read_pack(at, load_fresh);
}

/// The sum over each `Width` neighbouring lanes, in all of them.
template <int Width = kLanes>
LODE_DEVICE float lane_sum(float value) {
#pragma unroll
  for (int mask = 1; mask < Width; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}

template <int Width = kLanes>
LODE_DEVICE float lane_max(float value) {
#pragma unroll
  for (int mask = 1; mask < Width; mask *= 2) value = fmaxf(value, shuffle_xor(value, mask));
  return value;
}

/// The sum over the block, in every thread. A kernel gives each call `partials` of its own.
LODE_DEVICE float block_sum(float value, float (&partials)[kLanes]) {
  value = lane_sum(value);
  if (lane() == 0) partials[warp()] = value;
  sync_block();
  return lane_sum(lane() < warps() ? partials[lane()] : 0.0F);
}

/// The sum, in order, of `parts` values that lie `stride` apart.
template <int Most>
LODE_DEVICE float sum_parts(const float* first, int stride, int parts) {
  float values[Most];
#pragma unroll
  for (int part = 0; part < Most; ++part) values[part] = part < parts ? first[part * stride] : 0;
  float sum = values[0];
#pragma unroll
  for (int part = 1; part < Most; ++part) sum += values[part];
  return sum;
}

/// An integer that orders as the value does.
LODE_DEVICE uint32_t order_key(float value) {
  const auto bits = bits_as<uint32_t>(value + 0.0F);  // the sum turns -0 into 0
  return bits ^ (bits >> 31 != 0 ? ~0U : 1U << 31);
}

LODE_DEVICE float key_value(uint32_t key) {
  return bits_as<float>(key ^ (key >> 31 != 0 ? 1U << 31 : ~0U));
}

LODE_DEVICE float quick_exp(float x) { return quick_exp2(x * 1.44269504F); }
LODE_DEVICE float share_of(int count) { return quick_reciprocal(static_cast<float>(count)); }
LODE_DEVICE float sigmoid(float x) { return quick_reciprocal(1 + quick_exp(-x)); }
LODE_DEVICE float silu(float x) { return x * sigmoid(x); }

LODE_DEVICE float dot(const Floats4& a, const Floats4& b) {
  return fmaf(a[0], b[0], a[1] * b[1]) + fmaf(a[2], b[2], a[3] * b[3]);
}

/// What `rms` multiplies by.
LODE_DEVICE float inverse_rms(float squares, int count, float epsilon) {
  return quick_inverse_root(fmaf(squares, share_of(count), epsilon));
}

/// Two values as in a SplitGroup: a word of their high parts and a word of their low ones.
LODE_DEVICE Words2 split(float first, float second) {
  const uint32_t high = pack_bf16(first, second);
  return {{high, pack_bf16(first - bits_as<float>(high << 16),
                           second - bits_as<float>(high & 0xFFFF0000))}};
}

LODE_DEVICE void store_split(SplitGroup& group, int index, float value) {
  const Words2 parts = split(value, 0);
  group.high[index] = static_cast<uint16_t>(parts[0]);
  group.low[index] = static_cast<uint16_t>(parts[1]);
}

LODE_DEVICE void store_split(SplitGroup& group, int first, const Floats4& values) {
  const Words2 parts[2] = {split(values[0], values[1]), split(values[2], values[3])};
  store(group.high + first, Words2{{parts[0][0], parts[1][0]}});
  store(group.low + first, Words2{{parts[0][1], parts[1][1]}});
}

LODE_DEVICE float load_split(const Input& input, int row, int column) {
  const SplitGroup& group = *element(input.split, row, input.groups, column / kGroup);
  return bf16_to_float(group.high[column % kGroup]) + bf16_to_float(group.low[column % kGroup]);
}

/// Four consecutive columns.
LODE_DEVICE Floats4 load_four(const Input& input, int row, int column) {
  const SplitGroup& group = *element(input.split, row, input.groups, column >> 5);
  const auto high = load<Words2>(group.high + (column & (kGroup - 1)));
  const auto low = load<Words2>(group.low + (column & (kGroup - 1)));
  const auto value = [&](int i) {
    return bf16_to_float(high[i / 2] >> 16 * (i % 2)) + bf16_to_float(low[i / 2] >> 16 * (i % 2));
  };
  return {{value(0), value(1), value(2), value(3)}};
}

/// From the sum of a group's codes, and of their first half.
LODE_DEVICE void store_totals(CodeGroup& group, GroupRounding rounding, int sum, int low_sum) {
  const auto total = [&](int codes) { return rounding.scale * static_cast<float>(codes); };
  store(&group.scale, Floats4{{rounding.scale, total(sum), total(low_sum), total(sum - low_sum)}});
}

/// Writes a group of input. The warp's lanes hold its consecutive columns.
LODE_DEVICE void store_input(const Input& input, int row, int column, float value) {
  const int64_t index = static_cast<int64_t>(row) * input.groups + (column >> 5);
  if (input.split != nullptr) store_split(input.split[index], lane(), value);
  if (input.codes != nullptr) {
    const GroupRounding rounding(bits_as<float>(warp_max(bits_as<uint32_t>(fabsf(value)))));
    const int code = rounding.code(value);
    const int sum = warp_sum(code);
    const int low_sum = warp_sum(lane() < kGroup / 2 ? code : 0);
    CodeGroup& group = input.codes[index];
    group.codes[lane()] = static_cast<int8_t>(code);
    if (lane() == 0) store_totals(group, rounding, sum, low_sum);
  }
}

/// The same for four consecutive columns in each lane, and so a group in eight. Every lane calls
/// it, and those of a group agree on `active`.
LODE_DEVICE void store_four(const Input& input, int row, int column, const Floats4& values,
                            bool active = true) {
  const int64_t index = static_cast<int64_t>(row) * input.groups + (column >> 5);
  const int first = column & (kGroup - 1);
  if (input.split != nullptr && active) store_split(input.split[index], first, values);
  if (input.codes == nullptr) return;
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) largest = greater(largest, bits_as<uint32_t>(fabsf(values[i])));
#pragma unroll
  for (int mask = 1; mask < 8; mask *= 2) largest = greater(largest, shuffle_xor(largest, mask));
  const GroupRounding rounding(bits_as<float>(largest));
  uint32_t codes = 0;
  int low_sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int code = rounding.code(values[i]);
    codes |= static_cast<uint32_t>(code & 255) << 8 * i;
    low_sum += code;
  }
  low_sum += shuffle_xor(low_sum, 1);
  low_sum += shuffle_xor(low_sum, 2);
  const int sum = low_sum + shuffle_xor(low_sum, 4);
  if (!active) return;
  store(input.codes[index].codes + first, codes);
  if (first == 0) store_totals(input.codes[index], rounding, sum, low_sum);
}

/// One element of a Deposit. It reads when it is made, so that a kernel can hide the wait.
class Depositor {
 public:
  LODE_DEVICE Depositor(const Deposit& to, int row, int column, bool active) {
    if (!active) return;
    if (to.gains != nullptr) gains_ = load<Floats4>(to.gains + row * kMaxStreams);
    const float* residual = element(to.residual, row * to.streams, to.width, column);
#pragma unroll
    for (int c = 0; c < kMaxStreams; ++c) {
      if (c < to.streams) before_[c] = residual[c * to.width];
    }
  }

  /// Takes the constructor's arguments again, since keeping them would cost registers.
  LODE_DEVICE void add(const Deposit& to, int row, int column, float y) const {
    *element(to.branch, row, to.width, column) = y;
    float* residual = element(to.residual, row * to.streams, to.width, column);
#pragma unroll
    for (int c = 0; c < kMaxStreams; ++c) {
      if (c < to.streams) residual[c * to.width] = fmaf(gains_[c], y, before_[c]);
    }
  }

 private:
  Floats4 gains_ = {{1, 1, 1, 1}};
  Floats4 before_ = {};
};

}  // namespace lode::gpu
