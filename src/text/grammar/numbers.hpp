// JSON numbers within bounds.
#pragma once

#include <limits>

#include "text/grammar/grammar.hpp"

namespace lode::grammar {

/// The most digits before the point, and after it.
inline constexpr int kMaxDigits = 20;

/// The numbers from `low` to `high`. A long double holds every 64-bit integer.
struct Interval {
  static constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

  long double low = -kInfinity;
  long double high = kInfinity;
  bool without_low = false;
  bool without_high = false;

  auto operator<=>(const Interval&) const = default;
};

/// The rule for the numbers of `interval`. Only those without any bound may have an exponent.
NodeId number_rule(Grammar& grammar, const Interval& interval, bool integers);

}  // namespace lode::grammar
