// Values as text.
#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.hpp"

namespace lode::jinja {

/// Appends Python's str(value), which for an undefined value is nothing.
void print(MarkedText& out, const Value& value);

/// The same as a string value.
Value to_string(const Value& value);

/// The options of Python's json.dumps.
struct JsonStyle {
  std::optional<int64_t> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
  bool ensure_ascii = false;
  bool sort_keys = false;
};

MarkedText to_json(const Value& value, const JsonStyle& style);

}  // namespace lode::jinja
