// The strips of the types whose codes are points of a grid.
#pragma once

#include <set>

#include "cpu/kernels/strip.hpp"
#include "formats/grids.hpp"

LODE_BEGIN_KERNELS

/// The code of a weight of 0 in the IQ2 and IQ3 types. Seven bits then hold every code, which
/// spares AVX2 the slower product of eight.
inline constexpr int kLatticeZero = 64;

/// A grid with 16 bits for each point, since lookups are what these types cost.
struct Points {
  static constexpr int kMost = 2048;
  static constexpr int kMinus = 8;

  /// The ranks of a point's values: eight of two bits in turn, or of four bits 0, 2, 1 and 3.
  alignas(64) std::array<uint16_t, kMost + 1> ranks{};
  /// By rank, plus kMinus for the negative value.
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
    const std::span<const std::byte> values = std::as_bytes(grid_words(grid));
    const std::set<std::byte> sorted(values.begin(), values.end());
    const size_t bits = grid == types::Grid::kIq3Xxs || grid == types::Grid::kIq3S ? 4 : 2;
    for (size_t i = 0; i < values.size(); ++i) {
      const auto rank = std::distance(sorted.begin(), sorted.find(values[i]));
      const size_t place = bits == 2 ? i % 8 : i % 2 * 2 + i / 2 % 2;
      ranks[i * bits / 16] |= rank << place * bits;
      codes[rank] = static_cast<std::byte>(kLatticeZero + static_cast<int>(values[i]));
      codes[rank + kMinus] = static_cast<std::byte>(kLatticeZero - static_cast<int>(values[i]));
    }
  }
};

template <class Decoder>
using LatticeStrip = Strip<Decoder, 7, kLatticeZero,
                           Decoder::kPointWeights == 4 ? Order::kInPairs : Order::kTransposed>;

// Points are looked up in pairs, one in each half of a lane.

constexpr uint32_t in_each_half(uint32_t value) { return value * 0x00010001; }

/// The `pair`-th two bytes of each lane.
LODE_INLINE Words low_bytes(Words bytes, int pair) {
  return shuffle_bytes(
      bytes, lanes<from(0x00010000, 0x00040004)>() + (in_each_half(2 * pair) | 0x80008000));
}

/// Of a lane's 16 bits, the `pair`-th two fields of `size` bits, moved up by a byte. Others lie
/// around them.
LODE_INLINE Words high_fields(Words fields, int pair, int size) {
  return (fields | fields >> size << 16) << (8 - 2 * pair * size);
}

/// The numbers of two points, with `bits` above their low bytes.
LODE_INLINE Words numbers(Words low, Words high, int bits) {
  return low | (high & in_each_half(((1 << bits) - 1) << 8));
}

/// Sets the steps of the `pair`-th two points to the ranks of their values.
template <int Weights, int Bits>
LODE_INLINE void read_pair(const Points& points, Words both, int pair, Words (&codes)[kSteps]) {
  constexpr int kOwnSteps = Weights / 2;
  constexpr int kRankBits = 16 / Weights;
  const Words ranks = look_up_shorts<1 << Bits>(points.ranks.data(), both);
  LODE_UNROLL
  for (int i = 0; i < kOwnSteps; ++i) {
    codes[kOwnSteps * pair + i] = ranks >> kRankBits * i & in_each_byte((1 << kRankBits) - 1);
  }
}

/// For a type that keeps its points' low bytes in `low`, and any other bits together in `high`.
template <class Decoder>
LODE_INLINE void read_points(const Patch<Decoder>& patch, const Words* low, Words high,
                             LatticeStrip<Decoder>& strip) {
  constexpr int kHighBits = Decoder::kPointBits - 8;
  LODE_UNROLL
  for (int pair = 0; pair < 16 / Decoder::kPointWeights; ++pair) {
    const Words both =
        numbers(low_bytes(low[pair / 2], pair % 2), high_fields(high, pair, kHighBits), kHighBits);
    read_pair<Decoder::kPointWeights, Decoder::kPointBits>(*patch.points, both, pair, strip.codes);
  }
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

/// `signs` has a bit for each weight of a group. Points::kMinus in the bytes of a step whose bit is
/// set, among other bits.
template <Order CodeOrder>
LODE_INLINE Words minus_marks(Words signs, int step) {
  if constexpr (CodeOrder == Order::kTransposed) {
    const Words both = low_bytes(signs, step / 4);
    return (both | both << 4) << (3 - step % 4);
  } else {
    const Words own = shuffle_bytes(signs, lanes<from(kOneByte, 4)>() + step / 2);
    const Words nibbles = (own | own << 12) & in_each_half(15);
    return (nibbles | nibbles << 7) << (3 - step % 2 * 2);
  }
}

/// Completes a strip that has its points. `nibbles` has the level of each run.
template <class Decoder>
LODE_INLINE void finish(const Patch<Decoder>& patch, Words signs, Words nibbles,
                        LatticeStrip<Decoder>& strip) {
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    const Words minus = minus_marks<LatticeStrip<Decoder>::kOrder>(signs, step);
    strip.codes[step] = look_up(patch.points->codes.data(),
                                strip.codes[step] | (minus & in_each_byte(Points::kMinus)));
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
  read_points(patch, both, Words{}, strip);
  finish(patch, spread_signs(both[1]), both[1] >> 28, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ2_XS>& patch) {
  LatticeStrip<types::IQ2_XS> strip;
  Words shorts[2];
  patch.two_words(2 + 32 * Half, 18 + 32 * Half, shorts);
  LODE_UNROLL
  for (int pair = 0; pair < 2; ++pair) {
    read_pair<8, 9>(*patch.points, shorts[pair] & in_each_half(511), pair, strip.codes);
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
  read_points(patch, &low, patch.number<1, from(66 + 4 * Half, 1)>(), strip);
  finish(patch, patch.chunk(34 + 16 * Half), patch.number<1, from(74 + 4 * Half, 1)>(), strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ3_XXS>& patch) {
  LatticeStrip<types::IQ3_XXS> strip;
  Words points[2];
  patch.two_words(2 + 32 * Half, 18 + 32 * Half, points);
  read_points(patch, points, Words{}, strip);
  const Words rest = patch.chunk(66 + 16 * Half);
  finish(patch, spread_signs(rest), rest >> 28, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ3_S>& patch) {
  LatticeStrip<types::IQ3_S> strip;
  Words low[2];
  patch.two_words(2 + 32 * Half, 18 + 32 * Half, low);
  read_points(patch, low, patch.number<1, from(66 + 4 * Half, 1)>(), strip);
  const Words nibbles = patch.number<4, from(106)>() >> lanes<from(16 * Half, 4)>();
  finish(patch, patch.chunk(74 + 16 * Half), nibbles, strip);
  return strip;
}

template <class Decoder>
using EighthsStrip = Strip<Decoder, 5, Decoder::kZero, Order::kTransposed>;

/// As iq1_eighths, for the `pair`-th two points. Each half of `down` is 0 or 1.
LODE_INLINE void read_eighths(const Points& points, Words low, Words high, Words down, int pair,
                              Words (&codes)[kSteps]) {
  read_pair<8, 11>(points, numbers(low_bytes(low, pair), high, 3), pair, codes);
  const Words up = down ^ in_each_half(1);
  const Words lift = up << 1 | up << 9;
  LODE_UNROLL
  for (int step = 4 * pair; step < 4 * pair + 4; ++step) codes[step] = codes[step] << 3 | lift;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ1_S>& patch) {
  EighthsStrip<types::IQ1_S> strip;
  const Words low = patch.chunk(2 + 16 * Half);
  const Words rest = patch.number<2, from(34 + 8 * Half, 2)>();
  const Words down = rest >> 15 | rest >> 15 << 16;
  LODE_UNROLL
  for (int pair = 0; pair < 2; ++pair) {
    read_eighths(*patch.points, low, high_fields(rest, pair, 3), down, pair, strip.codes);
  }
  strip.scales[0] = patch.half<from(0)>() / 8 * levels((rest >> 11 & 15) | 1);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ1_M>& patch) {
  EighthsStrip<types::IQ1_M> strip;
  const Words low = patch.chunk(16 * Half);
  const Words rest = patch.number<2, from(32 + 8 * Half, 2)>();
  LODE_UNROLL
  for (int pair = 0; pair < 2; ++pair) {
    const Words high = high_fields(rest, pair, 4);
    read_eighths(*patch.points, low, high, high >> 11 & in_each_half(1), pair, strip.codes);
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
