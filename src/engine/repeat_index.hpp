// Finds where the end of a text has occurred before, so that what followed there can be drafted.
#pragma once

#include <span>
#include <vector>

#include "base/portable.hpp"

namespace lode {

/// The last `length` tokens of a text also stand just before position `next`.
struct Repeat {
  int next = 0;
  int length = 0;
};

/// Hash chains over the runs of `min_length` tokens: a few nanoseconds a token to keep, and a
/// bounded search however long the text is.
class RepeatIndex {
 public:
  /// Repeats are followed back no further than this.
  static constexpr int kMaxLength = 64;

  /// A `min_length` of 0 finds nothing.
  explicit RepeatIndex(int min_length);

  /// The longest of the latest repeats, or one of length 0. Each call's text must extend the
  /// last's.
  Repeat find(std::span<const Token> text);

 private:
  int& bucket(std::span<const Token> text, int end);

  int min_length_;
  // A run is known by the position at which it ends; 0 stands for none.
  std::vector<int> latest_;    // by hash
  std::vector<int> previous_;  // by run: the one before it with the same hash
};

}  // namespace lode
