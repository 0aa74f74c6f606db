#include "text/grammar/characters.hpp"

#include <algorithm>
#include <array>

#include "text/json.hpp"

namespace lode::grammar {
namespace {

using Spelling = std::vector<ByteRange>;

/// Characters whose UTF-8 has the same length.
struct Band {
  char32_t first, last;
  int trailing;  // bytes after the first, each with 6 bits
  uint8_t mark;  // the fixed bits of the first
};
constexpr auto kBands = std::to_array<Band>({{0, 0x7F, 0, 0},
                                             {0x80, 0x7FF, 1, 0xC0},
                                             {0x800, 0xD7FF, 2, 0xE0},
                                             {0xE000, 0xFFFF, 2, 0xE0},
                                             {0x10000, CharacterSet::kLast, 3, 0xF0}});

/// Appends `start` followed by each way to spell the rest of `band`, whose bounds have lost the
/// bits that `start` spells.
void spell(const Band& band, Spelling start, std::vector<Spelling>& spellings) {
  const auto [first, last, trailing, mark] = band;
  const int shift = 6 * trailing;
  const char32_t low_bits = (1U << shift) - 1;
  const bool one_byte = first >> shift == last >> shift;
  if (!one_byte && ((first & low_bits) != 0 || (last & low_bits) != low_bits)) {
    const char32_t cut = (first & low_bits) != 0 ? (first | low_bits) + 1 : last & ~low_bits;
    spell({first, cut - 1, trailing, mark}, start, spellings);
    return spell({cut, last, trailing, mark}, std::move(start), spellings);
  }
  start.push_back(
      {static_cast<uint8_t>(mark | first >> shift), static_cast<uint8_t>(mark | last >> shift)});
  if (trailing == 0) return spellings.push_back(std::move(start));
  spell({first & low_bits, last & low_bits, trailing - 1, 0x80}, std::move(start), spellings);
}

/// What follows `\u`. Surrogates come only in pairs, which keeps the string valid Unicode.
NodeId code_unit(Grammar& grammar, NodeId next) {
  const auto digit = [&](std::u32string_view digits, NodeId then) {
    return bare_character(grammar, CharacterSet::of(digits), then);
  };
  constexpr std::u32string_view kHex = U"0123456789abcdefABCDEF";
  const NodeId last_two = digit(kHex, digit(kHex, next));
  const NodeId low = grammar.literal("\\u", digit(U"dD", digit(U"cdefCDEF", last_two)));
  const NodeId after_d =
      grammar.either(digit(U"01234567", last_two), digit(U"89abAB", digit(kHex, digit(kHex, low))));
  return grammar.either(digit(U"0123456789abcefABCEF", digit(kHex, last_two)),
                        digit(U"dD", after_d));
}

}  // namespace

CharacterSet CharacterSet::of(std::u32string_view characters) {
  CharacterSet unsorted;
  for (const char32_t character : characters) unsorted.ranges_.emplace_back(character, character);
  return CharacterSet() | unsorted;
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
  auto ranges = ranges_;
  ranges.append_range(other.ranges_);
  std::ranges::sort(ranges);
  CharacterSet both;
  for (const auto& [first, last] : ranges) {
    if (both.ranges_.empty() || first > both.ranges_.back().second + 1) {
      both.ranges_.emplace_back(first, last);
    }
    both.ranges_.back().second = std::max(both.ranges_.back().second, last);
  }
  return both;
}

CharacterSet CharacterSet::operator~() const {
  CharacterSet rest;
  char32_t from = 0;
  for (const auto& [first, last] : ranges_) {
    if (from < first) rest.ranges_.emplace_back(from, first - 1);
    from = last + 1;
  }
  if (from <= kLast) rest.ranges_.emplace_back(from, kLast);
  return rest;
}

bool CharacterSet::contains(char32_t character) const {
  return std::ranges::any_of(ranges_, [&](const auto& range) {
    return range.first <= character && character <= range.second;
  });
}

std::vector<Spelling> CharacterSet::utf8() const {
  std::vector<Spelling> spellings;
  for (const auto& [first, last] : ranges_) {
    for (Band band : kBands) {
      band.first = std::max(band.first, first);
      band.last = std::min(band.last, last);
      if (band.first <= band.last) spell(band, {}, spellings);
    }
  }
  return spellings;
}

CharacterSet unescaped_characters() {
  return CharacterSet(' ', CharacterSet::kLast) - CharacterSet::of(U"\"\\");
}

NodeId bare_character(Grammar& grammar, const CharacterSet& set, NodeId next) {
  // Spellings share their last bytes where those are free, which makes fewer states.
  std::vector<NodeId> free_tails{next};
  NodeId any = kNever;
  for (Spelling& spelling : set.utf8()) {
    size_t free = 0;
    for (; spelling.back().first == 0x80 && spelling.back().last == 0xBF; spelling.pop_back()) {
      if (++free == free_tails.size()) {
        free_tails.push_back(grammar.byte(spelling.back(), free_tails.back()));
      }
    }
    NodeId node = free_tails[free];
    for (; !spelling.empty(); spelling.pop_back()) node = grammar.byte(spelling.back(), node);
    any = grammar.either(any, node);
  }
  return any;
}

NodeId quoted_character(Grammar& grammar, const CharacterSet& set, NodeId next) {
  NodeId escape = kNever;
  for (const char named : std::string_view("\"\\\b\f\n\r\t")) {
    if (!set.contains(named)) continue;
    escape = grammar.either(escape, grammar.literal(escape_json({&named, 1}).substr(1), next));
  }
  if (set == CharacterSet::all()) {
    escape = grammar.either(escape, grammar.literal("/", next));
    escape = grammar.either(escape, grammar.literal("u", code_unit(grammar, next)));
  }
  return grammar.either(bare_character(grammar, set - ~unescaped_characters(), next),
                        grammar.literal("\\", escape));
}

}  // namespace lode::grammar
