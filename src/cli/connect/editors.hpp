// Changes one setting in another program's configuration, and no other byte: comments, order,
// indentation and line endings stay. A text that already has the setting comes back as it is. One
// that cannot be changed safely is an InputError.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lode::cli {

struct Setting {
  std::vector<std::string> path;  // of keys, which need no escapes
  std::string value;              // as JSON, whose strings and numbers are TOML's too
};

/// The JSON may have comments and trailing commas.
std::string set_in_json(std::string text, const Setting& setting);
std::string set_in_toml(std::string text, const Setting& setting);

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline size_t start_of_text(std::string_view text) {
  return text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
}

inline std::string line_ending(std::string_view text) {
  return text.contains("\r\n") ? "\r\n" : "\n";
}

/// The place after the next `closing` from `at` on that no backslash escapes, or the text's end.
inline size_t after_quote(std::string_view text, size_t at, std::string_view closing) {
  for (; at < text.size(); at += text[at] == '\\' && closing.front() == '"' ? 2 : 1) {
    if (text.substr(at).starts_with(closing)) return at + closing.size();
  }
  return text.size();
}

}  // namespace lode::cli
