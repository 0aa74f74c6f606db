// How the fast backends round the input of a product with quantised weights.
#pragma once

#include <cmath>

#include "base/portable.hpp"

namespace lode {

/// Inputs are rounded to int8 in groups of this many, each with a float32 scale.
inline constexpr int kGroup = 32;

/// The rounding of a group: a value becomes `scale * code(value)`.
struct GroupRounding {
  float scale;
  float inverse;

  /// `largest` is the group's largest magnitude.
  LODE_SHARED explicit GroupRounding(float largest)
      : scale(largest / 127), inverse(largest > 0x1p-120F ? 127 / largest : 0) {}

  LODE_SHARED int code(float value) const { return static_cast<int>(rintf(value * inverse)); }
};

/// 32 values of a product's input, rounded to int8.
struct alignas(16) CodeGroup {
  int8_t codes[kGroup];
  float scale;
  float total;      // scale · the sum of the codes
  float halves[2];  // the same, of the first 16 and of the rest
};

}  // namespace lode
