#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: scale (2), offset (2), nibbles (16).
struct Q4_1 : Block<WeightType::Q4_1, 32, 20> {
  static constexpr bool kHasOffset = true;
  static constexpr int kCodeBits = 4;

  LODE_SHARED static Codes codes(const uint8_t* block, int /*group*/, int quad,
                                 const uint32_t* /*grid*/) {
    return nibbles(block + 4, quad);
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }
  LODE_SHARED static float offset(const uint8_t* block, int /*run*/) { return f16(block + 2); }
};

}  // namespace lode::types
