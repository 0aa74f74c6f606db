#include "text/grammar/token_index.hpp"

#include <algorithm>
#include <optional>

#include "text/grammar/characters.hpp"
#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace lode::grammar {
namespace {

/// The number of characters, if `bytes` are those of a plain token.
std::optional<int> plain_length(std::string_view bytes, const CharacterSet& plain) {
  int length = 0;
  while (!bytes.empty()) {
    const Character character = first_character(bytes);
    if (character.state != Character::State::kValid || !plain.contains(character.code) ||
        ++length > TokenIndex::kLongestPlain) {
      return std::nullopt;
    }
    bytes.remove_prefix(character.size);
  }
  return length;
}

}  // namespace

TokenTrie::TokenTrie(std::vector<Piece> pieces) {
  std::ranges::sort(pieces, {}, &Piece::bytes);
  std::vector<size_t> path;  // the entries of the piece before
  const auto cut_path = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) entries_[path.back()].end = entries_.size();
  };
  std::string_view before;
  for (const auto& [bytes, token] : pieces) {
    // Even a piece that equals the one before has a last entry of its own.
    const size_t shared = std::ranges::mismatch(bytes, before).in1 - bytes.begin();
    cut_path(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      entries_.push_back(
          {static_cast<uint32_t>(path.size()), static_cast<uint8_t>(bytes[path.size()]), 0, -1});
      path.push_back(entries_.size() - 1);
    }
    entries_.back().token = token;
    longest_ = std::max(longest_, bytes.size());
    before = bytes;
  }
  cut_path(0);
}

void TokenTrie::allow(Automaton& automaton, State state, TokenMask& mask) const {
  std::vector<State> path(longest_ + 1, state);
  for (size_t i = 0; i < entries_.size();) {
    const Entry entry = entries_[i];
    const State next = automaton.next(path[entry.depth], static_cast<uint8_t>(entry.byte));
    if (next == kDead) {
      i = entry.end;
      continue;
    }
    path[entry.depth + 1] = next;
    if (entry.token >= 0) mask.allow(entry.token);
    ++i;
  }
}

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), by_length_(kLongestPlain + 1) {
  const CharacterSet characters = unescaped_characters() - CharacterSet::of(U"<");
  plain_characters_ = characters.utf8();
  std::vector<TokenTrie::Piece> plain;
  std::vector<TokenTrie::Piece> others;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.piece(token);
    if (bytes.empty() || tokenizer.kind(token) == TokenKind::kControl) continue;
    const std::optional<int> length = plain_length(bytes, characters);
    (length ? plain : others).push_back({bytes, token});
    if (!length) continue;
    Alphabet letters;
    for (const char byte : bytes) letters.set(letter_of(byte));
    by_length_[*length].push_back({letters, token});
    plain_alphabet_ |= letters;
  }
  plain_masks_ = plain_within(plain_alphabet_);
  plain_ = TokenTrie(std::move(plain));
  others_ = TokenTrie(std::move(others));
}

std::vector<TokenMask> TokenIndex::plain_within(const Alphabet& alphabet) const {
  const Alphabet foreign = ~alphabet;
  std::vector<TokenMask> masks;
  TokenMask mask(tokenizer_.size());
  for (const std::vector<PlainToken>& tokens : by_length_) {
    for (const auto& [letters, token] : tokens) {
      if ((letters & foreign).none()) mask.allow(token);
    }
    masks.push_back(mask);
  }
  return masks;
}

}  // namespace lode::grammar
