#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: scale (2), fifth bits (4), nibbles (16).
struct Q5_0 : Block<WeightType::Q5_0, 32, 22> {
  static constexpr int kZero = 16;
  static constexpr int kCodeBits = 5;

  LODE_SHARED static Codes codes(const uint8_t* block, int /*group*/, int quad,
                                 const uint32_t* /*grid*/) {
    return stack(nibbles(block + 6, quad), bit_plane(u32(block + 2), quad), 4);
  }
  LODE_SHARED static float scale(const uint8_t* block, int /*run*/) { return f16(block); }
};

}  // namespace lode::types
