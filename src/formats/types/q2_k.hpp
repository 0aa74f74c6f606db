#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: a four-bit scale and minimum for each run (16), two-bit codes (64), the factor of the
/// scales (2) and of the minima (2).
struct Q2_K : Block<WeightType::Q2_K, 256, 84> {
  static constexpr int kRun = 16;
  static constexpr bool kHasOffset = true;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return fields(block + 16 + 32 * (group / 4), quad, 2 * (group % 4), 3);
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return scaled_byte(f16(block + 80), u32(block + run / 4 * 4) & 0x0F0F0F0F, run % 4, 0);
  }
  LODE_SHARED static float offset(const uint8_t* block, int run) {
    return scaled_byte(-f16(block + 82), u32(block + run / 4 * 4) >> 4 & 0x0F0F0F0F, run % 4, 0);
  }
};

}  // namespace lode::types
