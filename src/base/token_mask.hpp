// A set of tokens, as a grammar makes it and a sampler reads it.
#pragma once

#include <span>
#include <vector>

#include "base/portable.hpp"

namespace lode {

/// Token t is bit t % 32 of word t / 32.
class TokenMask {
 public:
  static constexpr int kWordBits = 32;

  /// Allows none of `tokens` tokens.
  explicit TokenMask(int tokens) : words_(ceil_div(tokens, kWordBits)) {}

  void allow(Token token) { words_[token / kWordBits] |= bit(token); }
  bool allows(Token token) const { return (words_[token / kWordBits] & bit(token)) != 0; }
  std::span<const uint32_t> words() const { return words_; }

 private:
  static uint32_t bit(Token token) { return 1U << (token % kWordBits); }

  std::vector<uint32_t> words_;
};

}  // namespace lode
