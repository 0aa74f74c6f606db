#pragma once

#include "formats/types/q4_k.hpp"

namespace lode::types {

/// Bytes: scales and minima (16), fifth bits (32), nibbles with two groups in each 32 bytes (128).
struct Q5_K : ScalesAndMinima<WeightType::Q5_K, 176> {
  static constexpr int kCodeBits = 5;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad,
                                 const uint32_t* /*grid*/) {
    return stack(fields(block + 48 + 32 * (group / 2), quad, 4 * (group % 2), 15),
                 fields(block + 16, quad, group, 1), 4);
  }
};

}  // namespace lode::types
