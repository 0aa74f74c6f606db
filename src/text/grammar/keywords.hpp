// The keywords of JSON Schema that Lode knows, and what the value of each looks like.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/json.hpp"

namespace lode::grammar {

struct Keyword {
  enum class Holds : uint8_t { kData, kSchemas, kNamedSchemas };

  std::string_view expected;  ///< What `fits`, in words
  bool (*fits)(const Json& value);
  Holds holds = Holds::kData;  ///< kSchemas is one, or a list
  uint8_t restricts = 0;       ///< The Form::Type bits of the values that it puts conditions on
};

/// Nothing if the keyword is neither enforced nor an annotation.
std::optional<Keyword> find_keyword(std::string_view name);

/// The Form::Type bits that a name in `type` stands for, or 0.
uint8_t named_types(const Json& name);

uint8_t type_of(const Json& value);

}  // namespace lode::grammar
