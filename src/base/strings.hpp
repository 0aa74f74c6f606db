// Small things to do with names and messages.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lode {

/// Changes only ASCII letters.
std::string lower_case(std::string_view text);

/// Without white space at either end.
std::string_view trimmed(std::string_view text);

/// The parts between separators, empty ones too.
std::vector<std::string> split(std::string_view text, char separator);
std::string joined(std::span<const std::string> parts, std::string_view separator);

/// Whether it holds an ASCII control character, such as a line break.
bool has_controls(std::string_view text);

/// Text from outside, without the ASCII control characters that command a terminal. Line feeds and
/// tabs stay.
std::string printable(std::string_view text);

/// " Did you mean NAME?" for the name that `typed` is a slip for, or nothing if none is close.
std::string did_you_mean(std::string_view typed, std::span<const std::string> names);

}  // namespace lode
