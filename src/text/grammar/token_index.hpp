// A vocabulary, arranged for finding the tokens that an automaton takes.
#pragma once

#include <bitset>
#include <span>
#include <string_view>
#include <vector>

#include "base/token_mask.hpp"
#include "text/grammar/automaton.hpp"

namespace lode {
class Tokenizer;
}

namespace lode::grammar {

/// Tokens by their bytes, so that one refused byte rules out all that begin that way.
class TokenTrie {
 public:
  struct Piece {
    std::string_view bytes;  ///< Not empty
    Token token = 0;
  };

  TokenTrie() = default;
  explicit TokenTrie(std::vector<Piece> pieces);

  /// In bytes.
  size_t longest() const { return longest_; }

  /// Adds to `mask` the tokens whose bytes may follow `state`.
  void allow(Automaton& automaton, State state, TokenMask& mask) const;

 private:
  struct Entry {
    uint32_t depth : 24;  ///< The bytes before this one
    uint32_t byte : 8;
    uint32_t end;  ///< The first entry after those below this one
    Token token;   ///< That ends here, or -1
  };

  std::vector<Entry> entries_;  ///< Each before those below it
  size_t longest_ = 0;
};

/// Bit c stands for the ASCII character c, and the last for all other characters together.
using Alphabet = std::bitset<129>;

/// The bit for a character that begins with this byte.
inline size_t letter_of(uint8_t byte) { return byte < 128 ? byte : 128; }

/// Inside a string nearly every token is allowed, and a trie rules out nothing. But nearly every
/// token is also *plain*: a few whole characters, none of which can end a string or begin a tag.
/// Those are allowed all at once, by their length. Immutable, so any number of threads may share
/// it.
class TokenIndex {
 public:
  /// In characters.
  static constexpr int kLongestPlain = 24;

  /// Control tokens and unused ones are left out. `tokenizer` must outlive this.
  explicit TokenIndex(const Tokenizer& tokenizer);

  const Tokenizer& tokenizer() const { return tokenizer_; }

  /// The UTF-8 of the characters of plain tokens.
  std::span<const std::vector<ByteRange>> plain_characters() const { return plain_characters_; }
  const Alphabet& plain_alphabet() const { return plain_alphabet_; }
  const TokenMask& plain_up_to(int characters) const { return plain_masks_[characters]; }
  /// `plain_up_to` each length, for the tokens that keep to an alphabet. Reads the whole
  /// vocabulary.
  std::vector<TokenMask> plain_within(const Alphabet& alphabet) const;
  const TokenTrie& plain() const { return plain_; }
  const TokenTrie& others() const { return others_; }

 private:
  struct PlainToken {
    Alphabet letters;
    Token token = 0;
  };

  const Tokenizer& tokenizer_;
  Alphabet plain_alphabet_;
  std::vector<std::vector<PlainToken>> by_length_;
  std::vector<std::vector<ByteRange>> plain_characters_;
  std::vector<TokenMask> plain_masks_;
  TokenTrie plain_;
  TokenTrie others_;
};

}  // namespace lode::grammar
