#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: third bits (32), two-bit codes (64), six-bit scales as low nibbles (8) and high pairs
/// (4), their factor (2).
struct Q3_K : Block<WeightType::Q3_K, 256, 110> {
  static constexpr int kZero = 4;
  static constexpr int kRun = 16;
  static constexpr int kCodeBits = 3;
  static constexpr bool kCodesFirst = true;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return stack(fields(block + 32 + 32 * (group / 4), quad, 2 * (group % 4), 3),
                 fields(block, quad, group, 1), 2);
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    const int word = run / 4;
    const uint32_t low = u32(block + 96 + 4 * (word % 2)) >> 4 * (word / 2) & 0x0F0F0F0F;
    const uint32_t high = u32(block + 104) >> 2 * word & 0x03030303;
    return scaled_byte(f16(block + 108), low | high << 4, run % 4, 32);
  }
};

}  // namespace lode::types
