#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "cli/connect/editors.hpp"
#include "text/json.hpp"

namespace lode::cli {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kNone = std::string::npos;

/// With spaces for the comments and the byte order mark, so that everything keeps its place.
std::string without_comments(std::string text) {
  std::fill_n(text.begin(), start_of_text(text), ' ');
  for (size_t at = 0; at < text.size();) {
    size_t end = at;
    if (text.compare(at, 2, "//") == 0) {
      end = std::min(text.find('\n', at), text.size());
    } else if (text.compare(at, 2, "/*") == 0) {
      end = text.find("*/", at + 2);
      if (end == kNone) reject("a comment is never closed");
      end += 2;
    } else {
      at = text[at] == '"' ? after_quote(text, at + 1, "\"") : at + 1;
    }
    for (; at < end; ++at) text[at] = text[at] == '\n' ? '\n' : ' ';
  }
  return text;
}

std::string without_trailing_commas(std::string text) {
  for (size_t at = 0; at < text.size();) {
    const size_t next = text[at] == ',' ? text.find_first_not_of(kSpace, at + 1) : kNone;
    if (next != kNone && (text[next] == '}' || text[next] == ']')) text[at] = ' ';
    at = text[at] == '"' ? after_quote(text, at + 1, "\"") : at + 1;
  }
  return text;
}

/// Finds places in valid JSON.
class Outline {
 public:
  explicit Outline(std::string text) : text_(std::move(text)) { parse_json(text_, "the file"); }

  size_t skip_space(size_t at) const { return text_.find_first_not_of(kSpace, at); }
  Json value_at(size_t at) const { return Json::parse(text_.substr(at, end_of(at) - at)); }

  size_t end_of(size_t value) const {
    if (text_[value] == '"') return after_quote(text_, value + 1, "\"");
    if (text_[value] != '{' && text_[value] != '[') {
      return std::min(text_.find_first_of(",}] \t\r\n", value), text_.size());
    }
    size_t at = skip_space(value + 1);
    while (text_[at] != '}' && text_[at] != ']') {
      at = skip_space(text_[at] == ',' || text_[at] == ':' ? at + 1 : end_of(at));
    }
    return at + 1;
  }

  /// Where the value of an object's key starts. Of equal keys, the last counts.
  std::optional<size_t> member(size_t object, const std::string& key) const {
    std::optional<size_t> found;
    for (size_t at = skip_space(object + 1); text_[at] != '}';) {
      const size_t value = skip_space(skip_space(end_of(at)) + 1);
      if (value_at(at) == key) found = value;
      at = skip_space(end_of(value));
      if (text_[at] == ',') at = skip_space(at + 1);
    }
    return found;
  }

 private:
  std::string text_;
};

std::string indentation_at(const std::string& text, size_t at) {
  const size_t start = text.rfind('\n', at) + 1;
  return text.substr(start, text.find_first_not_of(" \t", start) - start);
}

/// Writes values as the rest of a text is written.
struct Style {
  std::string newline;
  std::string unit = "  ";

  Style(const std::string& text, const std::string& bare) : newline(line_ending(text)) {
    const size_t first_key = bare.find('"');
    if (first_key != kNone && !indentation_at(text, first_key).empty()) {
      unit = indentation_at(text, first_key);
    }
  }

  std::string write(const Json& value, const std::string& indentation) const {
    return joined(split(value.dump(static_cast<int>(unit.size()), unit.front()), '\n'),
                  newline + indentation);
  }
};

}  // namespace

std::string set_in_json(std::string text, const Setting& setting) {
  if (trimmed(without_comments(text)).empty()) {
    const bool ends_line = text.size() == start_of_text(text) || text.ends_with('\n');
    text += (ends_line ? "" : line_ending(text)) + "{}" + line_ending(text);
  }
  const std::string bare = without_comments(text);
  const Outline outline(without_trailing_commas(bare));
  const Style style(text, bare);

  size_t at = outline.skip_space(0);
  auto key = setting.path.begin();
  for (; key != setting.path.end(); ++key) {
    if (bare[at] != '{') reject("expected an object to put \"{}\" in, found something else", *key);
    const std::optional<size_t> member = outline.member(at, *key);
    if (!member) break;
    at = *member;
  }
  Json value = Json::parse(setting.value);
  if (key == setting.path.end()) {
    if (outline.value_at(at) == value) return text;
    return text.replace(at, outline.end_of(at) - at, style.write(value, indentation_at(text, at)));
  }

  for (auto inner = setting.path.end() - 1; inner != key; --inner) {
    value = Json::object({{*inner, value}});
  }
  const size_t closing = outline.end_of(at) - 1;
  const size_t last_token = bare.find_last_not_of(kSpace, closing - 1);
  const size_t after_comments = text.find_last_not_of(kSpace, closing - 1) + 1;
  const std::string outer = indentation_at(text, at);
  const std::string inner = outer + style.unit;
  const bool closes_on_its_line = text.find('\n', after_comments) < closing;
  text.insert(after_comments,
              fmt::format("{}{}\"{}\": {}{}", style.newline, inner, *key, style.write(value, inner),
                          closes_on_its_line ? "" : style.newline + outer));
  if (bare[last_token] != '{' && bare[last_token] != ',') text.insert(last_token + 1, ",");
  return text;
}

}  // namespace lode::cli
