#pragma once

#include "formats/types/levels.hpp"

namespace lode::types {

/// -127 -104 -83 -65 | -49 -35 -22 -10 | 1 13 25 38 | 53 69 89 113
using Iq4Levels = NibbleLevels<0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535>;

/// Bytes: scale (2), nibbles (16).
struct IQ4_NL : Block<WeightType::IQ4_NL, 32, 18> {
  using Levels = Iq4Levels;
  static constexpr int kCodeBits = 4;

  LODE_SHARED static uint32_t level_nibbles(const uint8_t* block, int /*group*/, int quad) {
    return u32(block + 2 + 4 * quad);
  }
  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return Levels::of(level_nibbles(block, group, quad));
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }
};

}  // namespace lode::types
