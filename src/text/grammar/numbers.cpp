// Magnitudes with the same number of digits before the point compare as strings do. So for each
// such number, digits follow a bound for as long as they equal its own, and are free afterwards.
#include "text/grammar/numbers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "text/grammar/characters.hpp"

namespace lode::grammar {
namespace {

/// A number that is not negative.
struct Decimal {
  std::string digits;  // without the point
  int whole = 0;       // how many stand before it
};

/// A fraction gets the shortest digits that read back as it. Reading keeps order, so whatever is
/// within such bounds as text is within them as a double.
Decimal to_decimal(long double magnitude) {
  magnitude = std::min(std::abs(magnitude), 1e30L);  // which has too many digits to be reached
  std::string text = fmt::format("{:.0f}", magnitude);
  if (magnitude != std::floor(magnitude)) {
    std::array<char, 400> buffer{};  // holds the smallest double
    text.assign(buffer.data(),
                std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                              static_cast<double>(magnitude), std::chars_format::fixed)
                    .ptr);
  }
  const auto whole = static_cast<int>(std::min(text.find('.'), text.size()));
  std::erase(text, '.');
  return {text, whole};
}

class Magnitudes {
 public:
  Magnitudes(Grammar& grammar, bool integers)
      : grammar_(grammar),
        places_(integers ? 0 : kMaxDigits),
        digit_(grammar.byte({'0', '9'}, kReturn)),
        fraction_(grammar.either(
            kReturn, grammar.literal(".", grammar.repeat(digit_, {1, places_}, kReturn)))) {}

  /// A rule.
  NodeId between(const Decimal& low, const Decimal& high) {
    NodeId any = kNever;
    for (int whole = low.whole; whole <= std::min(high.whole, kMaxDigits); ++whole) {
      any = grammar_.either(any, rest(whole, 0, whole == low.whole ? Bound(low.digits) : Bound(),
                                      whole == high.whole ? Bound(high.digits) : Bound()));
    }
    return any;
  }

 private:
  /// The digits to come of a bound that all digits so far have equalled. Zeros follow them.
  using Bound = std::optional<std::string_view>;

  /// What follows the first `done` digits of a number with `whole` before its point.
  NodeId rest(uint32_t whole, uint32_t done, Bound low, Bound high) {
    if (low && done > 0 && low->find_first_not_of('0') == std::string_view::npos) low.reset();
    if (!low && !high && done > 0) return free_rest(whole, done);
    const NodeId end = done >= whole && !low ? kReturn : kNever;
    if (done == whole + places_) return end;

    const auto head = [](std::string_view bound) { return bound.empty() ? '0' : bound[0]; };
    const auto after = [&](Bound bound, char digit) {
      return bound && head(*bound) == digit ? Bound(bound->substr(bound->empty() ? 0 : 1))
                                            : Bound();
    };
    const auto range = [&](char first, char last) {
      if (first > last) return kNever;
      return grammar_.byte({static_cast<uint8_t>(first), static_cast<uint8_t>(last)},
                           rest(whole, done + 1, after(low, first), after(high, first)));
    };
    const char first = low ? head(*low) : done == 0 && whole > 1 ? '1' : '0';
    const char last = high ? head(*high) : '9';
    NodeId digits = first <= last ? range(first, first) : kNever;
    if (first < last) {
      digits = grammar_.either(digits, range(first + 1, last - 1));
      digits = grammar_.either(digits, range(last, last));
    }
    return grammar_.either(end, done == whole ? grammar_.literal(".", digits) : digits);
  }

  NodeId free_rest(uint32_t whole, uint32_t done) {
    if (done > whole) return grammar_.repeat(digit_, {0, whole + places_ - done}, kReturn);
    while (fixed_.size() <= whole - done)
      fixed_.push_back(grammar_.byte({'0', '9'}, fixed_.back()));
    return fixed_[whole - done];
  }

  Grammar& grammar_;
  uint32_t places_;  // after the point
  NodeId digit_;
  NodeId fraction_;
  std::vector<NodeId> fixed_{fraction_};  // by the number of digits before the fraction
};

/// The lowest number that a lower bound lets in.
long double lowest(long double bound, bool without, bool integers) {
  if (std::isinf(bound)) return bound;
  if (integers) return without ? std::floor(bound) + 1 : std::ceil(bound);
  return without ? std::nextafter(static_cast<double>(bound), HUGE_VAL) : bound;
}

}  // namespace

NodeId number_rule(Grammar& grammar, const Interval& interval, bool integers) {
  const long double low = lowest(interval.low, interval.without_low, integers);
  const long double high = -lowest(-interval.high, interval.without_high, integers);
  if (low > high) return kNever;

  Magnitudes magnitudes(grammar, integers);
  const auto side = [&](long double from, long double to) {
    return magnitudes.between(to_decimal(std::max(from, 0.0L)), to_decimal(to));
  };
  const NodeId positive = high >= 0 ? side(low, high) : kNever;
  const NodeId number =
      grammar.either(positive, low < 0 ? grammar.literal("-", side(-high, -low)) : kNever);
  if (integers || interval != Interval()) return number;

  // With two digits, no exponent overflows a double.
  const NodeId power = grammar.repeat(grammar.byte({'0', '9'}, kReturn), {1, 2}, kReturn);
  const NodeId sign =
      grammar.either(power, bare_character(grammar, CharacterSet::of(U"+-"), power));
  return grammar.call(
      number, grammar.either(kReturn, bare_character(grammar, CharacterSet::of(U"eE"), sign)));
}

}  // namespace lode::grammar
