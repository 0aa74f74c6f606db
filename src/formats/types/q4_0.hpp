#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: scale (2), nibbles (16).
struct Q4_0 : Block<WeightType::Q4_0, 32, 18> {
  static constexpr int kZero = 8;
  static constexpr int kCodeBits = 4;

  LODE_SHARED static Codes codes(const uint8_t* block, int /*group*/, int quad,
                                 const uint32_t* /*grid*/) {
    return nibbles(block + 2, quad);
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }
};

}  // namespace lode::types
