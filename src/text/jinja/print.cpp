#include "text/jinja/print.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "text/jinja/strings.hpp"
#include "text/utf8.hpp"

namespace lode::jinja {
namespace {

std::string format_number(const Value& value) {
  if (value.is<int64_t>()) return fmt::format("{}", value.integer());
  const std::string digits = fmt::format("{}", value.number());
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

/// Python's str.isprintable.
bool is_printable(uint32_t code) {
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/// `text` with each character replaced by what `escape` returns for it, unless that is empty.
std::string escape_characters(std::string_view text, const auto& escape) {
  std::string escaped;
  while (!text.empty()) {
    const Character next = first_character(text);
    const std::string replacement = escape(static_cast<uint32_t>(next.code));
    escaped += replacement.empty() ? text.substr(0, next.size) : replacement;
    check_weight(escaped.size());
    text.remove_prefix(next.size);
  }
  return escaped;
}

std::string quote_python(std::string_view text) {
  const bool prefers_double = text.contains('\'') && !text.contains('"');
  const char quote = prefers_double ? '"' : '\'';
  const auto escape = [&](uint32_t code) -> std::string {
    if (code == '\\' || code == static_cast<uint32_t>(quote))
      return {'\\', static_cast<char>(code)};
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (is_printable(code)) return "";
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  };
  return quote + escape_characters(text, escape) + quote;
}

std::string escape_non_ascii(uint32_t code) {
  if (code < 0x7F) return "";
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

/// Python's repr(value).
void represent(MarkedText& out, const Value& value) {
  if (const auto* text = value.get<MarkedText>()) {
    append(out, text->derive(quote_python(text->str())));
  } else if (const auto* items = value.get<List>()) {
    out += value.is_tuple() ? "(" : "[";
    for (const Value& item : *items) {
      if (&item != items->data()) out += ", ";
      represent(out, item);
    }
    if (value.is_tuple() && items->size() == 1) out += ",";
    out += value.is_tuple() ? ")" : "]";
  } else if (const auto* dict = value.get<Dict>()) {
    out += "{";
    for (const Dict::Entry& entry : dict->entries()) {
      if (&entry != dict->entries().data()) out += ", ";
      represent(out, entry.first);
      out += ": ";
      represent(out, entry.second);
    }
    out += "}";
  } else if (value.is<bool>()) {
    out += value.truthy() ? "True" : "False";
  } else if (value.is_number()) {
    out += format_number(value);
  } else if (value.is<None>()) {
    out += "None";
  } else if (value.is<Undefined>()) {
    out += "Undefined";
  } else {
    value.mismatch("something to print");
  }
  check_weight(out.size());
}

class JsonWriter {
 public:
  JsonWriter(MarkedText& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (const auto* text = value.get<MarkedText>()) {
      std::string escaped = escape_json(text->str());
      if (style_.ensure_ascii) escaped = escape_characters(escaped, escape_non_ascii);
      append(out_, text->derive('"' + escaped + '"'));
    } else if (const auto* items = value.get<List>()) {
      enclose("[", *items, "]", [&](const Value& item) { write(item); });
    } else if (const auto* dict = value.get<Dict>()) {
      std::vector<Dict::Entry> entries = dict->entries();
      if (style_.sort_keys) {
        std::ranges::sort(entries, {}, [](const Dict::Entry& entry) -> std::string_view {
          return entry.first.text().str();
        });
      }
      enclose("{", entries, "}", [&](const Dict::Entry& entry) {
        write(entry.first);
        out_ += style_.key_separator;
        write(entry.second);
      });
    } else if (value.is<bool>()) {
      out_ += value.truthy() ? "true" : "false";
    } else if (value.is<None>()) {
      out_ += "null";
    } else if (value.is_number() && std::isfinite(value.number())) {
      out_ += format_number(value);
    } else {
      value.mismatch("something that JSON can hold");
    }
    check_weight(out_.size());
  }

 private:
  void enclose(std::string_view open, const auto& items, std::string_view close,
               const auto& write_item) {
    out_ += open;
    ++level_;
    for (const auto& item : items) {
      if (&item != items.data()) out_ += style_.item_separator;
      break_line();
      write_item(item);
    }
    --level_;
    if (!items.empty()) break_line();
    out_ += close;
  }

  void break_line() {
    if (!style_.indent) return;
    const size_t width = std::clamp<int64_t>(*style_.indent, 0, kMaxWeight) * level_;
    check_weight(out_.size() + width);
    out_ += '\n' + std::string(width, ' ');
  }

  MarkedText& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

void print(MarkedText& out, const Value& value) {
  if (const auto* text = value.get<MarkedText>()) {
    append(out, *text);
  } else if (!value.is<Undefined>()) {
    represent(out, value);
  }
}

Value to_string(const Value& value) {
  if (value.is<MarkedText>()) return value;
  MarkedText text;
  print(text, value);
  return text;
}

MarkedText to_json(const Value& value, const JsonStyle& style) {
  MarkedText out;
  JsonWriter(out, style).write(value);
  return out;
}

}  // namespace lode::jinja
