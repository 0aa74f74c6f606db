#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: scale (2), offset (2), fifth bits (4), nibbles (16).
struct Q5_1 : Block<WeightType::Q5_1, 32, 24> {
  static constexpr bool kHasOffset = true;
  static constexpr int kCodeBits = 5;

  LODE_SHARED static Codes codes(const uint8_t* block, int /*group*/, int quad,
                                 const uint32_t* /*grid*/) {
    return stack(nibbles(block + 8, quad), bit_plane(u32(block + 4), quad), 4);
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }
  LODE_SHARED static float offset(const uint8_t* block, int /*run*/) { return f16(block + 2); }
};

}  // namespace lode::types
