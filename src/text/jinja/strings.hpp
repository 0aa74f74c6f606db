// Python's operations on strings, which count in characters, for text that keeps its marks.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace lode::jinja {

size_t count_characters(std::string_view text);

/// Where each character starts, and then the size of the text.
std::vector<uint32_t> character_offsets(std::string_view text);

/// std::string_view::find in linear time.
size_t find(std::string_view text, std::string_view needle, size_t from = 0);

/// `text += more`, within kMaxWeight.
void append(MarkedText& text, const MarkedText& more);

enum class Ends : uint8_t { kLeft, kRight, kBoth };

/// Without white space at its ends, or else without any of `characters`.
MarkedText strip(const MarkedText& text, Ends ends,
                 std::optional<std::string_view> characters = {});

/// At each `separator`, or else at runs of white space; `limit` times if that is not negative.
List split(const MarkedText& text, std::optional<std::string_view> separator, int64_t limit = -1);

MarkedText join(const List& items, const MarkedText& separator);

enum class Case : uint8_t { kLower, kUpper, kCapitalized };

/// One character for one: "ß" does not become "SS".
MarkedText change_case(const MarkedText& text, Case target);

}  // namespace lode::jinja
