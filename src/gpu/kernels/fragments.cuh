// The product of 16 rows of weights with 8 rows of input over one group of 32 columns, both read
// from shared memory. Every matrix kernel is a loop around this.
//
// A lane's four sums are weight rows spread_line() and 8 further on, each with input rows
// tile_quad() and 4 further on.
#pragma once

#include "formats/decoders.hpp"
#include "gpu/kernels/basics.cuh"

namespace lode::gpu {

/// Where a lane reads weights: its two rows, and the type's lookup table.
struct WeightRows {
  const uint8_t* row[2];
  const uint32_t* grid;

  LODE_DEVICE WeightRows operator+(int bytes) const {
    return {{row[0] + bytes, row[1] + bytes}, grid};
  }
};

/// Where a lane reads input: the row that it feeds to the tensor cores, and the two that it sums.
struct InputRows {
  const uint8_t* fed;
  const uint8_t* summed[2];

  /// For `count` rows, `pitch` bytes apart. The last stands in for the rest of the tile.
  LODE_DEVICE static InputRows at(const uint8_t* rows, int pitch, int count) {
    const auto row = [&](int index) { return rows + lesser(index, count - 1) * pitch; };
    return {row(spread_line()), {row(tile_quad()), row(tile_quad() + 4)}};
  }
  LODE_DEVICE InputRows operator+(int bytes) const {
    return {fed + bytes, {summed[0] + bytes, summed[1] + bytes}};
  }
};

/// Quantised weights by int8 input: exact integer sums, scaled in float32.
template <Quantised Decoder>
struct IntegerProduct {
  using Group = CodeGroup;
  using Summary = CodeGroup::Summary;
  static constexpr bool kInteger = true;
  static constexpr int kRuns = kGroup / Decoder::kRun;
  static constexpr int kBlockGroups = Decoder::kWeights / kGroup;
  static constexpr int kStepGroups = 8;
  static constexpr int kStepBytes = kStepGroups / kBlockGroups * Decoder::kBytes;

  // An integer sum that starts from the bits of kBias stays a valid float, kBias more than itself.
  // That saves a conversion, and the bias falls out exactly in the scaling.
  static constexpr float kBias = 0x1.8p23F;
  static constexpr int kBiasBits = 0x4B400000;

  /// Of one weight row, over one run.
  struct Scale {
    float scale, unbias, offset;

    LODE_DEVICE static Scale of(const uint8_t* row, unsigned group, int run) {
      const uint8_t* block = row + group / kBlockGroups * Decoder::kBytes;
      const int index = static_cast<int>(group % kBlockGroups * 2) + run;
      Scale result = {Decoder::scale(block, index), 0, 0};
      result.unbias = result.scale * -kBias;
      if constexpr (Decoder::kHasOffset) result.offset = Decoder::offset(block, index);
      return result;
    }

    LODE_DEVICE void add(float& sum, int biased, const Summary& input, int run) const {
      sum = fmaf(fmaf(bits_as<float>(biased), scale, unbias), input.scale, sum);
      if constexpr (Decoder::kHasOffset) {
        const float total =
            kRuns == 1 ? input.total : input.scale * static_cast<float>(code_sum(input, run));
        sum = fmaf(offset, total, sum);
      }
    }
  };

  LODE_DEVICE static int code_sum(const Summary& input, int run) {
    if (kRuns == 1) return input.sum;
    return run == 0 ? input.low_sum : input.sum - input.low_sum;
  }

  /// The integer sums' starting values, which also take the zero point out.
  LODE_DEVICE static Ints4 start(const Summary (&inputs)[2], int run) {
    const int first = kBiasBits - Decoder::kZero * code_sum(inputs[0], run);
    const int second = kBiasBits - Decoder::kZero * code_sum(inputs[1], run);
    return {{first, second, first, second}};
  }

  LODE_DEVICE static Words4 codes(const WeightRows& rows, int group) {
    const int offset = group / kBlockGroups * Decoder::kBytes;
    const auto upper =
        Decoder::codes(rows.row[0] + offset, group % kBlockGroups, tile_quad(), rows.grid);
    const auto lower =
        Decoder::codes(rows.row[1] + offset, group % kBlockGroups, tile_quad(), rows.grid);
    return {{upper.low, lower.low, upper.high, lower.high}};
  }

  LODE_DEVICE static Words2 codes(const CodeGroup& group) {
    const int8_t* first = group.codes + 4 * tile_quad();
    return {{load<uint32_t>(first), load<uint32_t>(first + kGroup / 2)}};
  }

  LODE_DEVICE static void multiply(Ints4& sums, Words4 weights, Words2 input, int run) {
    if constexpr (kRuns == 1) {
      mma_int8(sums, weights, input[0], input[1]);
    } else {
      mma_int8(sums, weights[2 * run], weights[2 * run + 1], input[run]);
    }
  }

  struct Weights {
    Words4 words;
    Scale scales[2][kRuns];

    LODE_DEVICE Weights(const WeightRows& rows, int group) : words(codes(rows, group)) {
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i)
        scales[i % 2][i / 2] = Scale::of(rows.row[i % 2], group, i / 2);
    }
  };

  struct Inputs {
    Words2 words;
    Summary summaries[2];

    LODE_DEVICE Inputs(const InputRows& rows, int group)
        : words(codes(reinterpret_cast<const CodeGroup*>(rows.fed)[group])),
          summaries{reinterpret_cast<const CodeGroup*>(rows.summed[0])[group].summary,
                    reinterpret_cast<const CodeGroup*>(rows.summed[1])[group].summary} {}
  };

  LODE_DEVICE static void add(Floats4& sums, const Weights& weights, const Inputs& inputs) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      Ints4 biased = start(inputs.summaries, run);
      multiply(biased, weights.words, inputs.words, run);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        weights.scales[i / 2][run].add(sums[i], biased[i], inputs.summaries[i % 2], run);
      }
    }
  }

  /// Up to eight groups by one row of input. The tile's columns stand for the groups, so a lane
  /// scales only groups 2t and 2t+1, and adds them to its sum for each weight row.
  LODE_DEVICE static void add_single(float& upper, float& lower, const WeightRows& rows,
                                     const uint8_t* input_row, int groups) {
    const auto* input = reinterpret_cast<const CodeGroup*>(input_row);
    const Words2 own = codes(input[lesser(tile_line(), groups - 1)]);
    const unsigned pair = 2 * tile_quad();
    const Summary summaries[2] = {input[lesser<int>(pair, groups - 1)].summary,
                                  input[lesser<int>(pair + 1, groups - 1)].summary};
    Ints4 biased[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) biased[run] = start(summaries, run);

    const auto multiply_group = [&](int group) {
      const Words4 weights = codes(rows, group);
      const Words2 column = tile_line() == group ? own : Words2{};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) multiply(biased[run], weights, column, run);
    };
    // A panel is laid out in fours of groups, and what lies past the last group is never scaled.
#pragma unroll
    for (int group = 0; group < 4; ++group) multiply_group(group);
    if (kBlockGroups == kStepGroups || groups > 4) {
#pragma unroll
      for (int group = 4; group < kStepGroups; ++group) multiply_group(group);
    }

#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (kBlockGroups < kStepGroups && static_cast<int>(pair) + i >= groups) break;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        Scale::of(rows.row[0], pair + i, run).add(upper, biased[run][i], summaries[i], run);
        Scale::of(rows.row[1], pair + i, run).add(lower, biased[run][2 + i], summaries[i], run);
      }
    }
  }
};

/// Weights by input of 16 significant bits, both as sums of bfloat16 numbers.
template <class Decoder>
struct SplitProduct {
  using Group = SplitGroup;
  static constexpr bool kInteger = false;
  static constexpr bool kExact =
      Decoder::kType == WeightType::BF16;  // the weights need no low part
  static constexpr int kBlockGroups = 1;
  static constexpr int kStepGroups = 2;
  static constexpr int kGroupBytes = kGroup / Decoder::kWeights * Decoder::kBytes;
  static constexpr int kStepBytes = kStepGroups * kGroupBytes;

  /// A lane takes eight consecutive columns of weights, and the same eight of the input.
  struct Weights {
    Words4 high[2], low[2];  // by weight row

    LODE_DEVICE Weights(const WeightRows& rows, int group) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const uint8_t* bytes = rows.row[r] + group * kGroupBytes;
        if constexpr (kExact) {
          high[r] = load<Words4>(bytes + sizeof(Words4) * tile_quad());
        } else {
          float values[8];
          read(bytes, values);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const Words2 parts = split(values[2 * i], values[2 * i + 1]);
            high[r][i] = parts[0];
            low[r][i] = parts[1];
          }
        }
      }
    }

    LODE_DEVICE static void read(const uint8_t* bytes, float (&values)[8]) {
      if constexpr (Quantised<Decoder>) {
        static_assert(Decoder::kType == WeightType::Q8_0);
        const float scale = Decoder::scale(bytes, 0);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const uint32_t word = Decoder::u32(bytes + 2 + 8 * tile_quad() + i / 4 * 4);
          values[i] = types::scaled_byte(scale, word ^ 0x80808080, i % 4, 128);
        }
      } else {
        const void* aligned =
            __builtin_assume_aligned(bytes + 8 * Decoder::kBytes * tile_quad(), 16);
#pragma unroll
        for (int i = 0; i < 8; ++i)
          values[i] = Decoder::value(static_cast<const uint8_t*>(aligned), i);
      }
    }
  };

  struct Inputs {
    Words4 high, low;

    LODE_DEVICE Inputs(const InputRows& rows, int group) {
      const SplitGroup& values = reinterpret_cast<const SplitGroup*>(rows.fed)[group];
      high = load<Words4>(values.high + 8 * tile_quad());
      low = load<Words4>(values.low + 8 * tile_quad());
    }
  };

  LODE_DEVICE static void add(Floats4& sums, const Weights& weights, const Inputs& inputs) {
    const auto multiply = [&](const Words4(&a)[2], Words4 b) {
      mma_bf16(sums, {{a[0][0], a[1][0], a[0][1], a[1][1]}}, b[0], b[1]);
      mma_bf16(sums, {{a[0][2], a[1][2], a[0][3], a[1][3]}}, b[2], b[3]);
    };
    multiply(weights.high, inputs.high);
    multiply(weights.high, inputs.low);
    if constexpr (!kExact) multiply(weights.low, inputs.high);
  }
};

/// Calls `action` with the product of a matrix that takes SplitGroups.
template <class Action>
LODE_DEVICE void with_split_product(const DeviceMatrix& matrix, Action&& action) {
  switch (matrix.type) {
    case WeightType::BF16:
      return action(SplitProduct<types::BF16>{});
    case WeightType::F16:
      return action(SplitProduct<types::F16>{});
    case WeightType::Q8_0:
      return action(SplitProduct<types::Q8_0>{});
    default:
      return action(SplitProduct<types::F32>{});
  }
}

/// Calls `action` with the product of any matrix.
template <class Action>
LODE_DEVICE void with_product(const DeviceMatrix& matrix, Action&& action) {
  if (!matrix.takes_codes) return with_split_product(matrix, action);
  with_decoder(matrix.type, [&]<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) action(IntegerProduct<Decoder>{});
  });
}

}  // namespace lode::gpu
