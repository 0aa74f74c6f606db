#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// The first 16 bytes of Q4_K and Q5_K: the factor of the scales (2) and of the minima (2), then a
/// six-bit scale and minimum for each group (12).
template <WeightType Type, int Bytes>
struct ScalesAndMinima : Block<Type, 256, Bytes> {
  using Base = Block<Type, 256, Bytes>;
  static constexpr bool kHasOffset = true;

  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return scaled_byte(Base::f16(block), six_bits(block, run / 8, 0), run / 2 % 4, 0);
  }
  LODE_SHARED static float offset(const uint8_t* block, int run) {
    return scaled_byte(-Base::f16(block + 2), six_bits(block, run / 8, 1), run / 2 % 4, 0);
  }

 private:
  /// Four scales (`kind` 0) or minima (1). The first four groups have a byte each, whose two spare
  /// bits extend the nibbles of the other four.
  LODE_SHARED static uint32_t six_bits(const uint8_t* block, int half, int kind) {
    const uint32_t own = Base::u32(block + 4 + 4 * kind);
    if (half == 0) return own & 0x3F3F3F3F;
    return (Base::u32(block + 12) >> 4 * kind & 0x0F0F0F0F) | (own >> 2 & 0x30303030);
  }
};

/// Bytes: scales and minima (16), nibbles with two groups in each 32 bytes (128).
struct Q4_K : ScalesAndMinima<WeightType::Q4_K, 144> {
  static constexpr int kCodeBits = 4;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return fields(block + 16 + 32 * (group / 2), quad, 4 * (group % 2), 15);
  }
};

}  // namespace lode::types
