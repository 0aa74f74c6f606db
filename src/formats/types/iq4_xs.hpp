#pragma once

#include "formats/types/iq4_nl.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), six-bit scales as high pairs (2) and low nibbles (4), nibbles
/// (128).
struct IQ4_XS : Block<WeightType::IQ4_XS, 256, 136> {
  using Levels = Iq4Levels;
  static constexpr int kCodeBits = 4;

  LODE_SHARED static uint32_t level_nibbles(const uint8_t* block, int group, int quad) {
    return u32(block + 8 + 16 * group + 4 * quad);
  }
  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return Levels::of(level_nibbles(block, group, quad));
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    // The four even groups are decoded together, and so are the odd ones.
    const int odd = run / 2 % 2;
    const uint32_t pairs = u16(block + 2) >> 2 * odd;
    const uint32_t doubled = permute_bytes(pairs, 0, 0x1100);
    const uint32_t high = (doubled << 4 & 0x00300030) | (doubled & 0x30003000);
    const uint32_t low = u32(block + 4) >> 4 * odd & 0x0F0F0F0F;
    return scaled_byte(f16(block), low | high, run / 4, 32);
  }
};

}  // namespace lode::types
