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

}  // namespace lode
