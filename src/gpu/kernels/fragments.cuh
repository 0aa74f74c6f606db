// The product of a patch with up to eight rows of input, both read from shared memory. Every matrix
// kernel is a loop around this.
//
// A lane's four sums are weight rows tile_line() and 8 further on, each with two neighbouring rows
// of input.
#pragma once

#include <cstddef>
#include <type_traits>

#include "gpu/kernels/patches.cuh"

namespace lode::gpu {

/// Where a lane reads input, for a product with at most `Rows` rows of it.
///
/// With fewer than eight, the spare columns of the tensor cores' tile stand for further groups: a
/// column holds its row's codes for one of kSpread consecutive groups, and zeros for the others. A
/// lane then scales only its own one of those groups, which is most of a product's work.
template <int Rows>
struct InputRows {
  static constexpr int kColumns = Rows < 2 ? 2 : Rows;  // for each group
  static constexpr int kSpread = kTileInputs / kColumns;

  const uint8_t* named;      // in `load_tiles`
  const uint8_t* summed[2];  // the rows whose sums the lane holds

  /// For `count` rows, `pitch` bytes apart. The last stands in for the rest.
  LODE_DEVICE static InputRows at(const uint8_t* rows, int pitch, int count) {
    const auto row = [&](int index) { return rows + lesser(index % kColumns, count - 1) * pitch; };
    return {row(lane() % kTileInputs), {row(2 * tile_quad()), row(2 * tile_quad() + 1)}};
  }
  LODE_DEVICE InputRows operator+(int bytes) const {
    return {named + bytes, {summed[0] + bytes, summed[1] + bytes}};
  }

  /// Which of kSpread groups the lane's sums are of.
  LODE_DEVICE static unsigned own_group() { return 2U * tile_quad() / kColumns; }

  /// The operands of a pair of groups.
  LODE_DEVICE Words4 codes(int pair) const {
    const int group = lane() / 16;
    const bool own = (2 * pair + group) % kSpread == lane() % kTileInputs / kColumns;
    const uint8_t* first =
        own ? named + group * sizeof(CodeGroup) + lane() / 8 % 2 * kChunk : shared_bytes();
    return load_tiles(first + 2 * pair * sizeof(CodeGroup));
  }
};

/// Quantised weights by int8 input: exact integer sums, scaled in float32.
template <class Patch>
struct IntegerProduct {
  using Group = CodeGroup;
  static constexpr int kRuns = Patch::kRuns;

  // An integer sum that starts from the bits of kBias stays a valid float, kBias more than itself.
  // That saves a conversion, and the bias falls out exactly in the scaling.
  static constexpr float kBias = 0x1.8p23F;
  static constexpr int kBiasBits = 0x4B400000;

  /// The integer sums of each run of a group.
  struct Biased {
    Ints4 runs[kRuns];

    LODE_DEVICE Biased() {
#pragma unroll
      for (Ints4& run : runs) run = {{kBiasBits, kBiasBits, kBiasBits, kBiasBits}};
    }

    LODE_DEVICE void add(Words4 weights, uint32_t first_half, uint32_t second_half) {
      if constexpr (kRuns == 1) {
        mma_int8(runs[0], weights, first_half, second_half);
      } else {
        mma_int8(runs[0], weights[0], weights[1], first_half);
        mma_int8(runs[1], weights[2], weights[3], second_half);
      }
    }
  };

  /// What the sums need of a CodeGroup beside its codes, read with one load.
  struct Factors {
    Pack<float, Patch::kHasOffset ? 2 * kRuns : 1> values;

    LODE_DEVICE explicit Factors(const uint8_t* group)
        : values(load<decltype(values)>(group + offsetof(CodeGroup, scale))) {}

    LODE_DEVICE float scale() const { return values[0]; }
    LODE_DEVICE float total(int run) const { return values[kRuns + run]; }
  };

  /// What a group's integer sums are multiplied by, for the lane's two rows of weights.
  struct Scales {
    float scales[2][kRuns], offsets[2][kRuns] = {};

    Scales() = default;
    LODE_DEVICE Scales(const uint8_t* patch, unsigned group) {
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i) {
        scales[i % 2][i / 2] = Patch::scale(patch, i % 2, group, i / 2);
        if constexpr (Patch::kHasOffset)
          offsets[i % 2][i / 2] = Patch::offset(patch, i % 2, group, i / 2);
      }
    }

    /// Adds the group's part to the sums with the lane's row `side` of input.
    LODE_DEVICE void add(Floats4& sums, const Biased& biased, const Factors& input,
                         int side) const {
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i) {
        const int row = i % 2;
        const int run = i / 2;
        const float scale = scales[row][run];
        float& sum = sums[2 * row + side];
        sum = fmaf(fmaf(bits_as<float>(biased.runs[run][2 * row + side]), scale, scale * -kBias),
                   input.scale(), sum);
        if constexpr (Patch::kHasOffset) sum = fmaf(offsets[row][run], input.total(run), sum);
      }
    }
  };

  /// Group g goes into chain g mod 4, whatever `Rows` is. Of those chains, a lane has the ones of
  /// its own groups.
  template <int Rows>
  LODE_DEVICE static void add(Floats4 (&chains)[4], const uint8_t* patch,
                              const InputRows<Rows>& input, const uint32_t* grid) {
    constexpr int kSpread = InputRows<Rows>::kSpread;
    Biased biased;
#pragma unroll
    for (int pair = 0; pair < Patch::kGroups / 2; ++pair) {
      const Operands weights = Patch::codes(patch, pair, grid);
      const Words4 codes = input.codes(pair);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        biased.add(weights.of[i], codes[2 * i], codes[2 * i + 1]);
        const int first = 2 * pair + i + 1 - kSpread;
        if (first % kSpread != 0) continue;
        const unsigned group = first | input.own_group();
        const Scales scales(patch, group);
#pragma unroll
        for (int side = 0; side < lesser(Rows, 2); ++side) {
          scales.add(chains[first % 4], biased,
                     Factors(input.summed[side] + group * sizeof(CodeGroup)), side);
        }
        biased = {};
      }
    }
  }

  /// (chain 0 + chain 2) + (chain 1 + chain 3).
  template <int Rows>
  LODE_DEVICE static Floats4 total(const Floats4 (&chains)[4]) {
    constexpr int kSpread = InputRows<Rows>::kSpread;
    Floats4 sums = {};
#pragma unroll
    for (int i = 0; i < 4; i += Rows == 1 ? 2 : 1) {
      const float half =
          chains[0][i] + (kSpread == 4 ? shuffle_xor(chains[0][i], 2) : chains[2][i]);
      const float other =
          kSpread == 1 ? chains[1][i] + chains[3][i] : shuffle_xor(half, 4 / kSpread);
      sums[i] = (half + other) * Patch::kUnit;
    }
    return sums;
  }
};

/// Weights by input of 16 significant bits, both as sums of bfloat16 numbers.
template <class Patch>
struct SplitProduct {
  using Group = SplitGroup;

  struct Weights : Patch::Weights {
    Floats2 scales = {{1, 1}};

    LODE_DEVICE explicit Weights(const uint8_t* patch) : Patch::Weights(Patch::weights(patch)) {
      if constexpr (Patch::kScaled) scales = {{Patch::scale(patch, 0), Patch::scale(patch, 1)}};
    }
  };

  struct Inputs {
    Words4 high, low;

    LODE_DEVICE explicit Inputs(const InputRows<kTileInputs>& rows)
        : high(load_tiles(group(rows).high)), low(load_tiles(group(rows).low)) {}

    LODE_DEVICE static const SplitGroup& group(const InputRows<kTileInputs>& rows) {
      return *reinterpret_cast<const SplitGroup*>(rows.named + lane() / 8 * kChunk);
    }
  };

  /// Into one sum. The tensor cores truncate theirs, which would show over a whole row.
  LODE_DEVICE static void add(Floats4& sums, const Weights& weights, const Inputs& inputs) {
    Floats4 own = {};
    multiply(own, own, weights.high, inputs.low);
    if constexpr (Patch::kHasLow) multiply(own, own, weights.low, inputs.high);
    multiply(own, own, weights.high, inputs.high);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(own[i], weights.scales[i / 2], sums[i]);
  }

  /// Into four, so that a warp's few products need not wait for each other.
  template <int Rows>
  LODE_DEVICE static void add(Floats4 (&chains)[4], const uint8_t* patch,
                              const InputRows<Rows>& rows, const uint32_t* /*grid*/) {
    const Weights weights(patch);
    const Inputs inputs({rows.named, {}});
    if constexpr (Patch::kScaled) return add(chains[0], weights, inputs);
    multiply(chains[0], chains[1], weights.high, inputs.high);
    multiply(chains[2], chains[3], weights.high, inputs.low);
    if constexpr (Patch::kHasLow) multiply(chains[2], chains[3], weights.low, inputs.high);
  }

  template <int Rows>
  LODE_DEVICE static Floats4 total(const Floats4 (&chains)[4]) {
    Floats4 sums;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[i] = (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
    return sums;
  }

  LODE_DEVICE static void multiply(Floats4& first, Floats4& second, const Operands& halves,
                                   Words4 input) {
    mma_bf16(first, halves.of[0], input[0], input[1]);
    mma_bf16(second, halves.of[1], input[2], input[3]);
  }
};

template <class Patch>
using Product = std::conditional_t<Patch::kTakesCodes, IntegerProduct<Patch>, SplitProduct<Patch>>;

}  // namespace lode::gpu
