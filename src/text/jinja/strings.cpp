#include "text/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.hpp"
#include "text/jinja/print.hpp"
#include "text/utf8.hpp"

namespace lode::jinja {
namespace {

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// Python's str.isspace.
bool is_space(char32_t code) {
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/// The end of the run of characters that starts at `from` and that `accept` takes.
size_t skip(std::string_view text, size_t from, const auto& accept) {
  while (from < text.size()) {
    const Character next = first_character(text.substr(from));
    if (!accept(next.code)) break;
    from += next.size;
  }
  return from;
}

}  // namespace

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

std::vector<uint32_t> character_offsets(std::string_view text) {
  std::vector<uint32_t> offsets;
  for (uint32_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || starts_character(text[i])) offsets.push_back(i);
  }
  return offsets;
}

size_t find(std::string_view text, std::string_view needle, size_t from) {
  constexpr size_t kShortNeedle = 64;
  if (needle.size() <= kShortNeedle) return text.find(needle, from);

  // border[i] is the longest proper prefix of needle[0, i] that also ends it.
  std::vector<uint32_t> border(needle.size());
  const auto extend = [&](size_t matched, char next) {
    while (matched > 0 && needle[matched] != next) matched = border[matched - 1];
    return needle[matched] == next ? matched + 1 : 0;
  };
  for (size_t i = 1; i < needle.size(); ++i) border[i] = extend(border[i - 1], needle[i]);
  for (size_t i = from, matched = 0; i < text.size(); ++i) {
    matched = extend(matched, text[i]);
    if (matched == needle.size()) return i + 1 - matched;
  }
  return std::string_view::npos;
}

void append(MarkedText& text, const MarkedText& more) {
  check_weight(text.size() + more.size());
  text += more;
}

MarkedText strip(const MarkedText& text, Ends ends, std::optional<std::string_view> characters) {
  std::set<char32_t> chosen;
  skip(characters.value_or(""), 0, [&](char32_t code) {
    chosen.insert(code);
    return true;
  });
  const auto stripped = [&](char32_t code) {
    return characters ? chosen.contains(code) : is_space(code);
  };

  const std::string_view bytes = text.str();
  const size_t begin = ends == Ends::kRight ? 0 : skip(bytes, 0, stripped);
  size_t end = bytes.size();
  while (ends != Ends::kLeft && end > begin) {
    size_t last = end - 1;
    while (last > begin && !starts_character(bytes[last])) --last;
    if (!stripped(first_character(bytes.substr(last)).code)) break;
    end = last;
  }
  return text.slice(begin, end);
}

List split(const MarkedText& text, std::optional<std::string_view> separator, int64_t limit) {
  if (separator && separator->empty()) reject("expected a separator, found an empty string");
  const std::string_view bytes = text.str();
  List parts;
  for (size_t begin = 0;;) {
    size_t end = bytes.size();
    const bool last = std::ssize(parts) == limit;
    if (separator) {
      if (!last) end = std::min(end, find(bytes, *separator, begin));
    } else {
      begin = skip(bytes, begin, is_space);
      if (begin == end) return parts;
      if (!last) end = skip(bytes, begin, std::not_fn(is_space));
    }
    check_weight(parts.size() * kItemWeight);
    parts.emplace_back(text.slice(begin, end));
    if (end == bytes.size()) return parts;
    begin = end + separator.value_or("").size();
  }
}

MarkedText join(const List& items, const MarkedText& separator) {
  MarkedText joined;
  for (const Value& item : items) {
    if (&item != items.data()) append(joined, separator);
    print(joined, item);
  }
  return joined;
}

MarkedText change_case(const MarkedText& text, Case target) {
  std::string changed;
  skip(text.str(), 0, [&](char32_t code) {
    const bool upper = target == Case::kUpper || (target == Case::kCapitalized && changed.empty());
    append_character(changed,
                     (upper ? utf8proc_toupper : utf8proc_tolower)(static_cast<int32_t>(code)));
    return true;
  });
  return text.derive(std::move(changed));
}

}  // namespace lode::jinja
