// Text that remembers which of its bytes came from outside.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lode {

/// A string, some ranges of which are *foreign*: written by a user or a tool, not by the chat
/// template. The tokenizer never makes a control token out of a foreign byte.
class MarkedText {
 public:
  struct Range {
    size_t begin = 0;
    size_t end = 0;

    bool operator==(const Range&) const = default;
  };

  MarkedText() = default;

  /// Text with no foreign byte.
  explicit MarkedText(std::string text) : text_(std::move(text)) {}

  /// Text that is foreign from end to end.
  static MarkedText foreign(std::string text);

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }

  /// Ascending, and neither empty nor touching.
  std::span<const Range> foreign_ranges() const { return foreign_; }

  /// Other text made out of this one. It is foreign throughout if any byte of this one is.
  MarkedText derive(std::string text) const;

  MarkedText slice(size_t begin, size_t end) const;

  MarkedText& operator+=(const MarkedText& other);
  MarkedText& operator+=(std::string_view trusted);

 private:
  std::string text_;
  std::vector<Range> foreign_;
};

}  // namespace lode
