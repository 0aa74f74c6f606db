// The product of 16 rows of weights with 8 rows of input over one group of 32 columns, both read
// from shared memory. Every matrix kernel is a loop around this.
//
// A lane's four sums are weight rows spread_line() and 8 further on, each with input rows
// tile_quad() and 4 further on.
#pragma once

#include "formats/decoders.hpp"
#include "gpu/kernels/basics.cuh"

namespace lode::gpu {

/// Where a lane reads weights: its two rows, the type's lookup table, and the 16 bytes that it
/// names in `load_tiles`.
struct WeightRows {
  const uint8_t* row[2];
  const uint32_t* grid;
  const uint8_t* named;

  LODE_DEVICE WeightRows operator+(int bytes) const {
    return {{row[0] + bytes, row[1] + bytes}, grid, named + bytes};
  }
};

/// Where a lane reads input: the row that it feeds to the tensor cores, the two that it sums, and
/// the 16 bytes that it names in `load_tiles`.
struct InputRows {
  const uint8_t* fed;
  const uint8_t* summed[2];
  const uint8_t* named;

  /// For `count` rows, `pitch` bytes apart. The last stands in for the rest of the tile.
  LODE_DEVICE static InputRows at(const uint8_t* rows, int pitch, int count) {
    const auto row = [&](int index) { return rows + lesser(index, count - 1) * pitch; };
    return {row(spread_line()),
            {row(tile_quad()), row(tile_quad() + 4)},
            row(spread(lane() % 8)) + lane() / 8 * 16};
  }
  LODE_DEVICE InputRows operator+(int bytes) const {
    return {fed + bytes, {summed[0] + bytes, summed[1] + bytes}, named + bytes};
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

  LODE_DEVICE static Words4 codes(const WeightRows& rows, unsigned group) {
    const unsigned offset = group / kBlockGroups * Decoder::kBytes;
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
  static constexpr int kStepGroups = 1;
  static constexpr int kGroupBytes = kGroup / Decoder::kWeights * Decoder::kBytes;
  static constexpr int kStepBytes = kStepGroups * kGroupBytes;

  struct Weights {
    Words4 high[2], low[2];  // for each half of the group

    LODE_DEVICE Weights(const WeightRows& rows, int group) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (kExact) {
          high[half] = load_tiles(rows.named + group * kGroupBytes + half * kGroupBytes / 2);
        } else {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const Words2 parts = pair(rows.row[i % 2] + group * kGroupBytes,
                                      16 * half + 8 * (i / 2) + 2 * tile_quad());
            high[half][i] = parts[0];
            low[half][i] = parts[1];
          }
        }
      }
    }

    LODE_DEVICE static Words2 pair(const uint8_t* group, int column) {
      if constexpr (Quantised<Decoder>) {
        static_assert(Decoder::kType == WeightType::Q8_0);
        const float scale = Decoder::scale(group, 0);
        const uint32_t codes = Decoder::u16(group + 2 + column) ^ 0x8080;
        return split(types::scaled_byte(scale, codes, 0, 128),
                     types::scaled_byte(scale, codes, 1, 128));
      } else {
        const auto both =
            load<Pack<decltype(Decoder::element(group, 0)), 2>>(group + column * Decoder::kBytes);
        const auto* bytes = reinterpret_cast<const uint8_t*>(both.values);
        return split(Decoder::value(bytes, 0), Decoder::value(bytes, 1));
      }
    }
  };

  struct Inputs {
    Words4 high, low;

    LODE_DEVICE Inputs(const InputRows& rows, int group)
        : high(load_tiles(reinterpret_cast<const SplitGroup*>(rows.named)[group].high)),
          low(load_tiles(reinterpret_cast<const SplitGroup*>(rows.named)[group].low)) {}
  };

  /// Into four sums, so that the products need not wait for each other.
  LODE_DEVICE static void add(Floats4 (&sums)[4], const Weights& weights, const Inputs& inputs) {
    multiply(sums[0], sums[1], weights.high, inputs.high);
    multiply(sums[2], sums[3], weights.high, inputs.low);
    if constexpr (!kExact) multiply(sums[2], sums[3], weights.low, inputs.high);
  }

  /// Into one. The tensor cores truncate their sums, which would show over a whole row.
  LODE_DEVICE static void add(Floats4& sums, const Weights& weights, const Inputs& inputs) {
    Floats4 own = {};
    multiply(own, own, weights.high, inputs.low);
    if constexpr (!kExact) multiply(own, own, weights.low, inputs.high);
    multiply(own, own, weights.high, inputs.high);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += own[i];
  }

  LODE_DEVICE static void multiply(Floats4& first, Floats4& second, const Words4 (&halves)[2],
                                   Words4 input) {
    mma_bf16(first, halves[0], input[0], input[1]);
    mma_bf16(second, halves[1], input[2], input[3]);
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
