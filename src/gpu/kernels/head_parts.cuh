// What attention's kernels have in common: the rows of a block, and heads that are spread over
// lanes.
#pragma once

#include "gpu/kernels/attention.hpp"
#include "gpu/kernels/basics.cuh"
#include "ops/kv_rounding.hpp"

namespace lode::gpu {

/// Consecutive rows of one sequence.
struct Run {
  int first_row, count;
  int slot, start;
  int settled;  // the cells before this position are older than the kernel before this one

  /// Span `index`, or without `spans` that row.
  LODE_DEVICE static Run of(const AttentionLayer& layer, const SpanEntry* spans, int index) {
    if (spans == nullptr) {
      const Row row = fresh(layer.rows + index);
      return {index, 1, row.slot, row.position, row.position - row.before};
    }
    const SpanEntry span = fresh(spans + index);
    return {span.first_row, span.count, span.slot, span.start, span.start};
  }
};

/// For a block without work. One block of each kernel must wait for the kernel before it.
LODE_DEVICE void sit_out(const Stage& stage) {
  if ((block().x | block().y | block().z) == 0) await_inputs(stage);
}

/// The values of a head that one lane can hold.
inline constexpr int kLaneValues = PrepareHeads::kMaxHead / kLanes;
using LaneValues = float[kLaneValues];

/// Multiplies by the Hadamard matrix over the root of its size. Each `lanes` neighbouring lanes
/// hold a head, with `own` values each.
LODE_DEVICE void hadamard(LaneValues& values, int own, int lanes) {
#pragma unroll
  for (int step = 1; step < kLaneValues; step *= 2) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      if (step >= own || (i & step) != 0) continue;
      const float difference = values[i] - values[i | step];
      values[i] += values[i | step];
      values[i | step] = difference;
    }
  }
#pragma unroll 1
  for (int step = 1; step < lanes; step *= 2) {
    const float sign = (lane() & step) != 0 ? -1 : 1;
#pragma unroll
    for (float& value : values) value = fmaf(sign, value, shuffle_xor(value, step));
  }
  const float factor = quick_inverse_root(static_cast<float>(own * lanes));
#pragma unroll
  for (float& value : values) value *= factor;
}

/// Turns a head of attention's result into input of the output projection. A lane takes four
/// consecutive values of each half. It reads their gates when it is made, so that a kernel can hide
/// the wait.
class HeadWriter {
 public:
  HeadWriter() = default;
  /// With a negative row, the lane only takes part.
  LODE_DEVICE HeadWriter(const AttentionLayer& layer, int size, int row, int head)
      : row_(row), column_(head * size) {
    if (row < 0 || !layer.shape.gated) return;
    read(gates_, element(layer.projected, row, layer.stride, 2 * column_ + size), size);
  }

  /// Reads this lane's values of a head.
  LODE_DEVICE static void read(LaneValues& values, const float* head, int size) {
#pragma unroll
    for (int i = 0; i < kLaneValues; i += 4) {
      const auto four = load<Floats4>(head + index_of(i, size));
#pragma unroll
      for (int j = 0; j < 4; ++j) values[i + j] = four[j];
    }
  }

  LODE_DEVICE void write(const AttentionLayer& layer, int size, LaneValues& values,
                         const Input& out) const {
    if (layer.type.has_codes()) {
      hadamard(values, kLaneValues, size / kLaneValues);
#pragma unroll
      for (int i = 0; i < kLaneValues; ++i) values[i] *= mixing_sign(index_of(i, size));
    }
    if (layer.shape.gated) {
#pragma unroll
      for (int i = 0; i < kLaneValues; ++i) values[i] *= sigmoid(gates_[i]);
    }
#pragma unroll
    for (int i = 0; i < kLaneValues; i += 4) {
      store_four(out, row_, column_ + index_of(i, size),
                 {{values[i], values[i + 1], values[i + 2], values[i + 3]}}, row_ >= 0);
    }
  }

 private:
  LODE_DEVICE static int index_of(int i, int size) {
    return i / 4 * (size / 2) + (4 * lane() & (size / 2 - 1)) + i % 4;
  }

  int row_ = -1;
  int column_ = 0;
  LaneValues gates_ = {};
};

}  // namespace lode::gpu
