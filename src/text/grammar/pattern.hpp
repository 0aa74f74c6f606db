// The regular expressions of JSON Schema's `pattern` and `format`.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/grammar/characters.hpp"

namespace lode::grammar {

inline constexpr size_t kMaxPatternBytes = 2048;

struct Pattern {
  enum class Kind : uint8_t { kCharacter, kSequence, kChoice, kRepeat };

  Kind kind = Kind::kSequence;
  CharacterSet characters{};
  std::vector<Pattern> parts{};  ///< One for kRepeat
  Count count{};
};

/// The strings in which ECMAScript's `expression` finds a match. Throws an InputError for
/// lookaround, back references, word boundaries, Unicode properties and anchors inside a group.
Pattern parse_pattern(std::string_view expression);

/// Bounds on the characters in the pattern's strings.
Count lengths_of(const Pattern& pattern);

/// An expression whose strings all have this `format`, if it is one that Lode knows.
std::optional<std::string_view> format_expression(std::string_view format);

/// `rule_of` returns the rule that spells one character of a set.
NodeId match_pattern(Grammar& grammar, const Pattern& pattern,
                     const std::function<NodeId(const CharacterSet&)>& rule_of, NodeId next);

}  // namespace lode::grammar
