// Cuts a template's source into lexemes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lode::jinja {

struct Lexeme {
  enum class Kind : uint8_t {
    kText,  ///< Outside the tags
    kName,
    kSymbol,  ///< An operator, a bracket, or one of {{ }} {% %}
    kString,  ///< Without its quotes and escapes
    kNumber,
    kEnd,
  };

  Kind kind = Kind::kEnd;
  std::string text;
  int line = 1;
};

/// Drops comments, and the white space that `-`, trim_blocks and lstrip_blocks remove. The last
/// lexeme is kEnd. Throws InputError.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace lode::jinja
