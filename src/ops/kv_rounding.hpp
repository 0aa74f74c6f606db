// How a head of keys or values becomes codes of 8 or 4 bits, with one scale.
//
// The head is first mixed: the signs of some values are flipped, and a Hadamard matrix over the
// root of its size spreads each value over all. That keeps dot products, and leaves no outliers.
// Queries are mixed likewise, and attention's result is mixed back.
//
// A stored head is n units of 16 bits. Field j of unit u, from the lowest, is the code of value
// u + j n.
#pragma once

#include <cmath>

#include "base/portable.hpp"

namespace lode {

/// What a head's value `index` is multiplied by before the Hadamard matrix.
LODE_SHARED float mixing_sign(int index) {
  const uint32_t hash = static_cast<uint32_t>(index + 1) * 0x9E3779B1U;
  return (hash ^ hash >> 15) * 0x85EBCA6BU >> 31 != 0 ? -1.0F : 1.0F;
}

/// A mixed head's value becomes `scale · level(code(value))`. The levels are the odd numbers.
class KvRounding {
 public:
  static constexpr float kLeastScale = 0x1p-40F;

  /// `largest` is the head's largest magnitude.
  LODE_SHARED KvRounding(int bits, float largest, float mean_square) : top_((1 << bits) - 1) {
    // Sixteen even levels fit normal values best if they end this many deviations out.
    constexpr float kReach = 2.51F;
    const float reach = bits == 4 ? fminf(largest, kReach * sqrtf(mean_square)) : largest;
    inverse_ = static_cast<float>(top_) / (2 * fmaxf(reach, kLeastScale));
  }

  LODE_SHARED int code(float value) const {
    const auto top = static_cast<float>(top_);
    return static_cast<int>(rintf(fminf(fmaxf(value * inverse_ + top / 2, 0), top)));
  }
  LODE_SHARED static float level(int bits, int code) {
    return static_cast<float>(2 * code + 1 - (1 << bits));
  }

  /// From Σ value² and Σ value · level. It leaves the error at a right angle to the head, so that
  /// rounding does not shrink the scores of the keys that a query points at. A head that is not
  /// finite gets infinity.
  LODE_SHARED static float scale(float squares, float products) {
    if (!(squares < kInfinity)) return kInfinity;
    return products <= 0 ? kLeastScale : fmaxf(squares / products, kLeastScale);
  }

 private:
  static constexpr float kInfinity = __builtin_huge_valf();

  int top_;
  float inverse_;
};

}  // namespace lode
