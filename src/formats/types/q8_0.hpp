#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: scale (2), int8 codes (32).
struct Q8_0 : Block<WeightType::Q8_0, 32, 34> {
  static constexpr int kCodeBits = 8;

  LODE_SHARED static Codes codes(const uint8_t* block, int /*group*/, int quad,
                                 const uint32_t* /*grid*/) {
    return fields(block + 2, quad, 0, 255);
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }
};

}  // namespace lode::types
