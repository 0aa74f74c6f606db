#pragma once

#include "gpu/kernels/patch_parts.cuh"

namespace lode::gpu {

/// A patch of a Lattice type. A lane has eight operand words in each pair of groups, and for each
/// of those a point and four signs. Where a point has eight weights, two lanes share it.
///
/// The patch holds, in turn:
/// - by pair and holder, the low bytes of the eight points;
/// - by word and holder, the points' high bits. Byte i has those of every fourth operand word from
/// i;
/// - by pair and lane, the signs. Byte i has those of weight i, from the top bit down. With seven
///   signs to eight weights, the odd lanes' words lack their last byte;
/// - by row, the levels as nibbles, and then the factors.
template <class Decoder>
class LatticePatch : public IntegerPatch<Decoder> {
  using Base = IntegerPatch<Decoder>;
  static constexpr int kPairs = Base::kGroups / 2;
  static constexpr int kSharers = Decoder::kPointWeights / 4;
  static constexpr int kHolders = kLanes / kSharers;
  static constexpr int kHighBits = Decoder::kPointBits - 8;
  static constexpr int kPairSigns = kLanes / 2 * Decoder::kSignBits;  // bytes
  static constexpr int kRowLevels = Base::kGroups * Base::kRuns / 2;  // bytes

  static constexpr int kHighsAt = kPairs * kHolders * 8;
  static constexpr int kSignsAt = kHighsAt + kHolders * kHighBits * 4;
  static constexpr int kLevelsAt = kSignsAt + kPairs * kPairSigns;
  static constexpr int kFactorsAt = kLevelsAt + kTileRows * kRowLevels;
  static_assert(kFactorsAt + 2 * kTileRows == Base::kBytes);

 public:
  LODE_DEVICE static Operands codes(const uint8_t* patch, int pair, const uint32_t* grid) {
    const auto lows = load<Words2>(patch + lows_at(pair));
    const uint32_t signs = read_signs(patch + kSignsAt + pair * kPairSigns);
    const uint32_t* table = grid + lane() % kSharers;
    Operands codes;
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      uint32_t highs = 0;
      if constexpr (kHighBits != 0) {
        const int bit = (2 * pair + group) * kHighBits;
        highs = load<uint32_t>(patch + highs_at(bit / 8)) >> bit % 8 &
                ((1U << kHighBits) - 1) * 0x01010101;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t two = types::permute_bytes(lows[group], highs, i < 2 ? 0x5140 : 0x7362);
        const uint32_t point = kHighBits == 0
                                   ? types::permute_bytes(lows[group], 0, 0x4440 + i)
                                   : types::permute_bytes(two, 0, i % 2 == 0 ? 0x4410 : 0x4432);
        codes.of[group][i] = types::negate(table[point * kSharers], signs << (4 * group + i));
      }
    }
    return codes;
  }

  /// Of the lane's upper (0) or lower (1) row.
  LODE_DEVICE static float scale(const uint8_t* patch, int row, unsigned group, int run) {
    const int line = tile_line() + 8 * row;
    const unsigned index = group * Base::kRuns + run;
    const auto levels = load<uint32_t>(patch + kLevelsAt + line * kRowLevels + index / 8 * 4);
    return types::scaled_byte(Decoder::f16(patch + kFactorsAt + 2 * line) * Decoder::kScaleUnit,
                              2 * (levels >> 4 * (index % 2) & 0x0F0F0F0F) + 0x01010101,
                              index / 2 % 4, 0);
  }

  LODE_DEVICE static void fill(uint8_t* patch, const PatchSource<Decoder>& source) {
    const bool holds = lane() % kSharers == 0;
    uint64_t highs = 0;
#pragma unroll 1
    for (int pair = 0; pair < kPairs; ++pair) {
      Words2 lows = {};
      uint32_t signs = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint8_t* block = source.block(tile_line() + i % 2 * 8, 0);
        if (block == nullptr) continue;
        const int group = 2 * pair + i / 4;
        const int four = tile_quad() + i / 2 % 2 * 4;
        const uint32_t point = Decoder::point(block, group, four / kSharers);
        const int bit = group * kHighBits;
        lows[i / 4] |= (point & 255) << 8 * (i % 4);
        highs |= uint64_t{point >> 8} << (bit / 8 * 32 + 8 * (i % 4) + bit % 8);
        signs |= types::spread_bits(Decoder::signs(block, group, four / 2) >> 4 * (four % 2))
                 << (7 - i);
      }
      if (holds) store(patch + lows_at(pair), lows);
      write_signs(patch + kSignsAt + pair * kPairSigns, signs);
    }
    for (int word = 0; holds && word < kHighBits; ++word)
      store(patch + highs_at(word), static_cast<uint32_t>(highs >> 32 * word));

    if (lane() >= kTileRows) return;
    const uint8_t* block = source.block(lane(), 0);
    const auto level = [&](int index) {
      return block != nullptr ? Decoder::level(block, 2 * index / Base::kRuns) : 0;
    };
    for (int i = 0; i < kRowLevels; ++i)
      patch[kLevelsAt + lane() * kRowLevels + i] = level(2 * i) | level(2 * i + 1) << 4;
    store<uint16_t>(patch + kFactorsAt + 2 * lane(), block != nullptr ? Decoder::u16(block) : 0);
  }

 private:
  LODE_DEVICE static int lows_at(int pair) { return (pair * kHolders + lane() / kSharers) * 8; }
  LODE_DEVICE static int highs_at(int word) {
    return kHighsAt + (word * kHolders + lane() / kSharers) * 4;
  }

  // With seven signs, the even lanes' words come first, then the odd lanes' low halves, and then
  // their third bytes.
  LODE_DEVICE static uint32_t read_signs(const uint8_t* from) {
    if constexpr (Decoder::kSignBits == 8) return LaneWords<1>::read(from)[0];
    const int couple = lane() / 2;
    const auto even = load<uint32_t>(from + 4 * couple);
    const uint32_t odd = load<uint16_t>(from + 64 + 2 * couple) | uint32_t{from[96 + couple]} << 16;
    uint32_t parity = even ^ odd;
    parity ^= parity << 16;
    parity ^= parity << 8;
    return lane() % 2 == 0 ? even : odd | (parity & 0xFF000000);
  }

  LODE_DEVICE static void write_signs(uint8_t* to, uint32_t signs) {
    if constexpr (Decoder::kSignBits == 8) return store(to + 4 * lane(), signs);
    const int couple = lane() / 2;
    if (lane() % 2 == 0) return store(to + 4 * couple, signs);
    store(to + 64 + 2 * couple, static_cast<uint16_t>(signs));
    to[96 + couple] = static_cast<uint8_t>(signs >> 16);
  }
};

}  // namespace lode::gpu
