// Byte-pair encoding of single words.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.hpp"

namespace lode {

/// GPT-2's alphabet gives each byte a visible character, and vocabularies are written in it.
/// Appends the bytes that `spelling` stands for; a character outside the alphabet stands for
/// itself.
void append_spelled_bytes(std::string& bytes, std::string_view spelling);

/// Finds an element of some array by its hash, with open addressing. A quarter of a million
/// entries load several times faster than into std::unordered_map.
class HashIndex {
 public:
  static constexpr int32_t kAbsent = -1;

  explicit HashIndex(size_t capacity) : slots_(std::bit_ceil((2 * capacity) + 1), kAbsent) {}

  /// The index that `matches`, or kAbsent.
  int32_t find(uint64_t hash, const auto& matches) const { return slots_[probe(hash, matches)]; }

  /// Does nothing if an index that `matches` is there already.
  void insert(uint64_t hash, const auto& matches, int32_t index) {
    if (int32_t& slot = slots_[probe(hash, matches)]; slot == kAbsent) slot = index;
  }

 private:
  size_t probe(uint64_t hash, const auto& matches) const {
    for (size_t i = (hash * 0x9E3779B97F4A7C15) >> 32;; ++i) {
      i &= slots_.size() - 1;
      if (slots_[i] == kAbsent || matches(slots_[i])) return i;
    }
  }

  std::vector<int32_t> slots_;
};

class Bpe {
 public:
  /// The memory that encode() reuses from word to word.
  struct Scratch {
    struct Symbol {
      Token token;
      int32_t previous;
      int32_t next;
    };

    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;
  };

  /// Only normal tokens take part, so no text is ever merged into an added one.
  explicit Bpe(const Vocabulary& vocabulary);

  /// Appends the tokens of `word`, in O(n log n). A byte that has no token is left out, as in the
  /// `tokenizers` library.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

 private:
  struct Merge {
    uint64_t pair;
    Token result;
  };

  int32_t rank_of(Token left, Token right) const;

  std::array<Token, 256> byte_tokens_{};
  std::vector<Merge> merges_;  ///< By rank
  HashIndex ranks_;
};

}  // namespace lode
