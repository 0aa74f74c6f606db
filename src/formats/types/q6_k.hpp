#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: nibbles (128), high pairs (64), an int8 scale for each run (16), their factor (2).
struct Q6_K : Block<WeightType::Q6_K, 256, 210> {
  static constexpr int kZero = 32;
  static constexpr int kRun = 16;
  static constexpr int kCodeBits = 6;
  static constexpr bool kCodesFirst = true;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    const int half = group / 4;
    const int part = group % 4;
    return stack(fields(block + 64 * half + 32 * (part % 2), quad, 4 * (part / 2), 15),
                 fields(block + 128 + 32 * half, quad, 2 * part, 3), 4);
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return scaled_byte(f16(block + 208), u32(block + 192 + run / 4 * 4) ^ 0x80808080, run % 4, 128);
  }
};

}  // namespace lode::types
