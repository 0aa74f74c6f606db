// The strips of the types whose codes are points of a grid.
#pragma once

#include "cpu/kernels/strip.hpp"
#include "formats/grids.hpp"

LODE_BEGIN_KERNELS

/// The code of a weight of 0 in the IQ2 and IQ3 types. Seven bits then hold every code, which
/// spares AVX2 the slower product of eight.
inline constexpr int kLatticeZero = 64;

/// A grid with one word for each point, since lookups are what these types cost.
struct Points {
  /// Four codes. Or eight, as the low nibbles of their values, in the order of Block::nibbles.
  std::array<uint32_t, 2048> words{};
  /// By the low nibble of a value, which tells all those of such a grid apart.
  std::array<std::byte, 16> codes{};

  /// Null for a type without a grid.
  template <class Decoder>
  static const Points* of() {
    if constexpr (Decoder::kGrid == types::Grid::kNone) {
      return nullptr;
    } else {
      static const Points kPoints(Decoder::kGrid);
      return &kPoints;
    }
  }

 private:
  explicit Points(types::Grid grid) {
    const std::span<const uint32_t> values = grid_words(grid);
    const bool has_four = grid == types::Grid::kIq3Xxs || grid == types::Grid::kIq3S;
    for (size_t i = 0; i < values.size(); ++i) {
      if (has_four) {
        words[i] = values[i] + in_each_byte(kLatticeZero);
      } else {
        words[i / 2] |= (values[i] & in_each_byte(15)) << i % 2 * 4;
        codes[values[i] & 15] = static_cast<std::byte>(values[i] + kLatticeZero);
      }
    }
  }
};

template <class Decoder>
using LatticeStrip = Strip<Decoder, 7, kLatticeZero>;

/// The `index`-th byte of each lane.
LODE_INLINE Words byte_of(Words bytes, int index) {
  return shuffle_bytes(bytes, lanes<from(kOneByte, 4)>() + index);
}

/// Bits `first` on of each lane, as the bits above a point's low byte.
LODE_INLINE Words high_bits(Words bits, int first, int count) {
  return (first <= 8 ? bits << (8 - first) : bits >> (first - 8)) & ((1 << count) - 1) << 8;
}

/// Sets the two steps of the `index`-th eight weights to the low nibbles of a point's values.
LODE_INLINE void read_eight(const Points& points, Words point, int index, Words (&codes)[kSteps]) {
  const Words both = gather(points.words.data(), point);
  codes[2 * index] = both & in_each_byte(15);
  codes[2 * index + 1] = both >> 4 & in_each_byte(15);
}

/// with_parity of each byte, whose top bit is clear.
LODE_INLINE Words add_parity(Words signs) {
  const Words odd = lanes<ByGroup{0x00010100, 0x01000001, 0x01000001, 0x00010100}>() << 7;
  return signs | shuffle_bytes(odd, (signs ^ signs >> 4) & in_each_byte(15));
}

/// The signs of a word that has four times seven.
LODE_INLINE Words spread_signs(Words word) {
  const Words halves = (word & 0x3FFF) | (word << 2 & 0x3FFF0000);
  return add_parity((halves & 0x007F007F) | (halves << 1 & 0x7F007F00));
}

/// Completes a strip that has its points. `nibbles` has the level of each run.
template <class Decoder>
LODE_INLINE void finish(const Patch<Decoder>& patch, Words signs, Words nibbles,
                        LatticeStrip<Decoder>& strip) {
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    Words positive = strip.codes[step];
    if (Decoder::kPointWeights == 8) positive = look_up(patch.points->codes.data(), positive);
    const Words negative = in_each_byte(2 * kLatticeZero) - positive;
    strip.codes[step] = choose(signs, step, negative, positive);
  }
  const Floats factor = patch.template half<from(0)>() * Decoder::kScaleUnit;
  LODE_UNROLL
  for (int run = 0; run < strip.kRuns; ++run) {
    strip.scales[run] = factor * levels(((nibbles << 1) >> 4 * run & 30) | 1);
  }
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ2_XXS>& patch) {
  LatticeStrip<types::IQ2_XXS> strip;
  Words both[2];
  patch.two_words(2 + 32 * Half, 18 + 32 * Half, both);
  LODE_UNROLL
  for (int i = 0; i < 4; ++i) read_eight(*patch.points, byte_of(both[0], i), i, strip.codes);
  finish(patch, spread_signs(both[1]), both[1] >> 28, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ2_XS>& patch) {
  LatticeStrip<types::IQ2_XS> strip;
  Words shorts[2];
  patch.two_words(2 + 32 * Half, 18 + 32 * Half, shorts);
  LODE_UNROLL
  for (int i = 0; i < 4; ++i) {
    read_eight(*patch.points, shorts[i / 2] >> i % 2 * 16 & 511, i, strip.codes);
  }
  const Words signs = (shorts[0] >> 9 & 0x7F) | (shorts[0] >> 17 & 0x7F00) |
                      (shorts[1] << 7 & 0x7F0000) | (shorts[1] >> 1 & 0x7F000000);
  finish(patch, add_parity(signs), patch.number<1, from(66 + 4 * Half, 1)>(), strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ2_S>& patch) {
  LatticeStrip<types::IQ2_S> strip;
  const Words low = patch.chunk(2 + 16 * Half);
  const Words high = patch.number<1, from(66 + 4 * Half, 1)>();
  LODE_UNROLL
  for (int i = 0; i < 4; ++i) {
    read_eight(*patch.points, byte_of(low, i) | high_bits(high, 2 * i, 2), i, strip.codes);
  }
  finish(patch, patch.chunk(34 + 16 * Half), patch.number<1, from(74 + 4 * Half, 1)>(), strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ3_XXS>& patch) {
  LatticeStrip<types::IQ3_XXS> strip;
  Words points[2];
  patch.two_words(2 + 32 * Half, 18 + 32 * Half, points);
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    strip.codes[step] = gather(patch.points->words.data(), byte_of(points[step / 4], step % 4));
  }
  const Words rest = patch.chunk(66 + 16 * Half);
  finish(patch, spread_signs(rest), rest >> 28, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ3_S>& patch) {
  LatticeStrip<types::IQ3_S> strip;
  Words low[2];
  patch.two_words(2 + 32 * Half, 18 + 32 * Half, low);
  const Words high = patch.number<1, from(66 + 4 * Half, 1)>();
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    const Words point = byte_of(low[step / 4], step % 4) | high_bits(high, step, 1);
    strip.codes[step] = gather(patch.points->words.data(), point);
  }
  const Words nibbles = patch.number<4, from(106)>() >> lanes<from(16 * Half, 4)>();
  finish(patch, patch.chunk(74 + 16 * Half), nibbles, strip);
  return strip;
}

/// As iq1_eighths, for the `index`-th eight weights. `down` is 0 or 1.
LODE_INLINE void read_eighths(const Points& points, Words point, Words down, int index,
                              Words (&codes)[kSteps]) {
  read_eight(points, point, index, codes);
  const Words lift = (down - 1) & in_each_byte(2);
  LODE_UNROLL
  for (int step = 2 * index; step < 2 * index + 2; ++step) codes[step] = codes[step] << 3 | lift;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ1_S>& patch) {
  Strip<types::IQ1_S, 5> strip;
  const Words low = patch.chunk(2 + 16 * Half);
  const Words rest = patch.number<2, from(34 + 8 * Half, 2)>();
  LODE_UNROLL
  for (int i = 0; i < 4; ++i) {
    read_eighths(*patch.points, byte_of(low, i) | high_bits(rest, 3 * i, 3), rest >> 15, i,
                 strip.codes);
  }
  strip.scales[0] = patch.half<from(0)>() / 8 * levels((rest >> 11 & 15) | 1);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ1_M>& patch) {
  Strip<types::IQ1_M, 5> strip;
  const Words low = patch.chunk(16 * Half);
  const Words rest = patch.number<2, from(32 + 8 * Half, 2)>();
  LODE_UNROLL
  for (int i = 0; i < 4; ++i) {
    read_eighths(*patch.points, byte_of(low, i) | high_bits(rest, 4 * i, 3),
                 rest >> (4 * i + 3) & 1, i, strip.codes);
  }
  const Words words[] = {patch.number<4, from(48)>(), patch.number<4, from(52)>()};
  const Words pairs = (words[0] >> 12 & 0x000F000F) | (words[1] >> 4 & 0x0F000F00);
  const Floats factor = low_halves(pairs | pairs >> 12) / 8;
  const Words both = words[Half] >> lanes<ByGroup{0, 6, 16, 22}>();
  strip.scales[0] = factor * levels((both << 1 & 14) | 1);
  strip.scales[1] = factor * levels((both >> 2 & 14) | 1);
  return strip;
}

LODE_END_KERNELS
