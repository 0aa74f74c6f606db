// Sets of Unicode characters, and the bytes that spell them.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/grammar.hpp"

namespace lode::grammar {

class CharacterSet {
 public:
  static constexpr char32_t kLast = 0x10FFFF;

  CharacterSet() = default;
  CharacterSet(char32_t first, char32_t last) : ranges_{{first, last}} {}
  static CharacterSet all() { return {0, kLast}; }
  static CharacterSet of(std::u32string_view characters);

  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator~() const;
  CharacterSet operator-(const CharacterSet& other) const { return ~(~*this | other); }
  auto operator<=>(const CharacterSet&) const = default;

  bool contains(char32_t character) const;

  /// Runs of byte ranges that together match the UTF-8 of the set. Surrogates have none.
  std::vector<std::vector<ByteRange>> utf8() const;

 private:
  std::vector<std::pair<char32_t, char32_t>> ranges_;  ///< Ascending, with gaps between them
};

/// Those that a JSON string holds without an escape.
CharacterSet unescaped_characters();

/// One of `set` in UTF-8.
NodeId bare_character(Grammar& grammar, const CharacterSet& set, NodeId next);

/// One of `set` inside a JSON string. Only the set of all characters may use `\u` and `\/`.
NodeId quoted_character(Grammar& grammar, const CharacterSet& set, NodeId next);

}  // namespace lode::grammar
