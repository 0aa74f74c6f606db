// How close a result must be. Tests pick a tolerance by name, and cannot loosen it.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>

namespace lode::test {

enum class Tolerance : uint8_t {
  /// Every logit is within 1e-3.
  kFloat32,
  /// For paths with 16-bit products or caches, where one flipped router choice moves a whole row.
  /// Of the rows' largest errors, the median is at most 0.15 and 90% are within 0.2.
  kHalf,
};

/// Compares rows of `vocabulary` logits. Under either tolerance they must all be finite.
testing::AssertionResult logits_match(std::span<const float> actual,
                                      std::span<const float> expected, int vocabulary,
                                      Tolerance tolerance);

/// Every output of a product is within 1e-4 of the expected outputs' RMS.
testing::AssertionResult products_match(std::span<const float> actual,
                                        std::span<const float> expected);

}  // namespace lode::test
