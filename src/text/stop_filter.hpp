// Ends a stream of text at a stop string.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lode {

class StopFilter {
 public:
  /// Empty strings stop nothing.
  explicit StopFilter(std::vector<std::string> stops);

  /// Returns what is known to come before any stop string. The one that is complete first counts.
  std::string push(std::string_view text);

  /// What was held back as the possible start of a stop string.
  std::string flush() { return std::exchange(held_, {}); }

  bool holds_back() const { return !held_.empty(); }

  /// Null until one is found. From then on nothing passes.
  const std::string* found() const { return found_ < stops_.size() ? &stops_[found_] : nullptr; }

 private:
  std::vector<std::string> stops_;  ///< The longest first
  size_t found_ = SIZE_MAX;
  std::string held_;
};

}  // namespace lode
