#pragma once

#include "formats/types/levels.hpp"

namespace lode::types {

/// Bytes: an FP8 scale for each run (4), FP4 numbers (32). A run's eight bytes have its first half
/// in their low nibbles.
struct NVFP4 : Block<WeightType::NVFP4, 64, 36> {
  /// Twice the numbers: 0 1 2 3 | 4 6 8 12, and their negatives.
  using Levels = NibbleLevels<0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC>;
  static constexpr int kRun = 16;
  static constexpr int kCodeBits = 4;

  LODE_SHARED static uint32_t level_nibbles(const uint8_t* block, int group, int quad) {
    const uint8_t* bytes = block + 4 + 16 * group + 4 * (quad % 2);
    const int shift = 4 * (quad / 2);
    return (u32(bytes) >> shift & 0x0F0F0F0F) | (u32(bytes + 8) >> shift & 0x0F0F0F0F) << 4;
  }
  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return Levels::of(level_nibbles(block, group, quad));
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return block[run] == kFp8Nan ? 0 : fp8_magnitude(block[run], 0.5F);
  }
};

}  // namespace lode::types
