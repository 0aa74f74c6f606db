#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: scale (2), two-bit codes that fill each byte from its low end (16).
struct Q2_0 : Block<WeightType::Q2_0, 64, 18> {
  static constexpr int kZero = 1;
  static constexpr int kCodeBits = 2;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    const uint8_t* bytes = block + 2 + 8 * group + quad;
    return {spread_pairs(bytes[0]), spread_pairs(bytes[4])};
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }

 private:
  LODE_SHARED static uint32_t spread_pairs(uint32_t byte) {
    return (byte * 0x1001 | byte * 0x40040) & 0x03030303;
  }
};

}  // namespace lode::types
