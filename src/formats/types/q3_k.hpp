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
    return scaled_byte(factor(block), levels(block, run / 4), run % 4, kLevelBias);
  }

  // A run's scale is the factor times its level less this.
  static constexpr int kLevelBias = 32;

  LODE_SHARED static float factor(const uint8_t* block) { return f16(block + 108); }
  /// Of the `word`-th four runs, a byte each.
  LODE_SHARED static uint32_t levels(const uint8_t* block, int word) {
    const uint32_t low = u32(block + 96 + 4 * (word % 2)) >> 4 * (word / 2) & 0x0F0F0F0F;
    const uint32_t high = u32(block + 104) >> 2 * word & 0x03030303;
    return low | high << 4;
  }
};

}  // namespace lode::types
