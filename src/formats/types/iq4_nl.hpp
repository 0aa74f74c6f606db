#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// The levels that eight nibbles of IQ4_NL or IQ4_XS stand for, from the lowest nibble up.
LODE_SHARED Codes iq4_levels_in_turn(uint32_t word) {
  // -127 -104 -83 -65 | -49 -35 -22 -10 | 1 13 25 38 | 53 69 89 113
  const auto four = [](uint32_t nibbles, uint32_t upper_half) {
    return permute_bytes(permute_bytes(0xBFAD9881, 0xF6EADDCF, nibbles),
                         permute_bytes(0x26190D01, 0x71594535, nibbles), upper_half);
  };
  const uint32_t nibbles = word & 0x77777777;
  const uint32_t upper_half = (word >> 1 & 0x44444444) | 0x32103210;
  return {four(nibbles, upper_half), four(nibbles >> 16, upper_half >> 16)};
}

/// The same, in the order of Block::nibbles.
LODE_SHARED Codes iq4_levels(uint32_t word) {
  const auto [first, second] = iq4_levels_in_turn(word);
  return {permute_bytes(first, second, 0x6420), permute_bytes(first, second, 0x7531)};
}

/// Bytes: scale (2), nibbles (16).
struct IQ4_NL : Block<WeightType::IQ4_NL, 32, 18> {
  static constexpr int kCodeBits = 4;

  LODE_SHARED static uint32_t level_nibbles(const uint8_t* block, int /*group*/, int quad) {
    return u32(block + 2 + 4 * quad);
  }
  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return iq4_levels(level_nibbles(block, group, quad));
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }
};

}  // namespace lode::types
