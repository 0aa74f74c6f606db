// Looking for markup in a text whose end may not have come yet.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

namespace lode {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

/// A position in what has arrived. A question that more text could answer differently sets the
/// flag `starved`, which all copies share; the caller then discards the answer and waits.
class Lookahead {
 public:
  Lookahead(std::string_view text, bool ended, bool& starved)
      : text_(text), ended_(ended), starved_(&starved) {}

  std::string_view rest() const { return text_; }
  bool starved() const { return *starved_; }

  bool at_end() const { return text_.empty() && !starve(); }

  bool sees(std::string_view literal) const {
    if (text_.size() < literal.size() && literal.starts_with(text_)) starve();
    return text_.starts_with(literal);
  }

  /// Steps over `literal` if it is next.
  bool take(std::string_view literal) {
    if (!sees(literal)) return false;
    skip(literal.size());
    return true;
  }

  /// Steps over the next `literal`, wherever it is.
  bool take_through(std::string_view literal) {
    const size_t at = text_.find(literal);
    if (at == std::string_view::npos) {
      starve();
      return false;
    }
    skip(at + literal.size());
    return true;
  }

  /// Steps over `open`, a name and ">", and returns the name.
  std::optional<std::string_view> take_tag(std::string_view open) {
    constexpr size_t kLongestName = 256;
    if (!sees(open)) return std::nullopt;
    const std::string_view window = text_.substr(open.size(), kLongestName);
    const size_t size = window.find_first_of("<>\n");
    if (size == std::string_view::npos && window.size() < kLongestName) starve();
    if (size == std::string_view::npos || size == 0 || window[size] != '>') return std::nullopt;
    skip(open.size() + size + 1);
    return window.substr(0, size);
  }

  void skip(size_t size) { text_.remove_prefix(std::min(size, text_.size())); }

  Lookahead& skip_space() {
    skip(text_.find_first_not_of(kWhiteSpace));
    return *this;
  }

 private:
  /// Whether more may come.
  bool starve() const {
    *starved_ |= !ended_;
    return !ended_;
  }

  std::string_view text_;
  bool ended_;
  bool* starved_;
};

}  // namespace lode
