#include "text/bpe.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

constexpr int32_t kAbsent = HashIndex::kAbsent;

/// Visible Latin-1 bytes are their own characters, and the other 68 take U+0100 onward.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    characters[byte] = visible ? byte : spare++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(kAbsent);
  for (int16_t byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

uint64_t pack(int32_t high, int32_t low) {
  return (static_cast<uint64_t>(high) << 32) | static_cast<uint32_t>(low);
}

/// The tokens of a vocabulary by their spelling.
class Spellings {
 public:
  explicit Spellings(const Vocabulary& vocabulary)
      : tokens_(vocabulary.tokens), index_(tokens_.size()) {
    // A normal token hides an added one that is spelled alike.
    for (const bool normal : {true, false}) {
      for (Token token = 0; token < std::ssize(tokens_); ++token) {
        if ((vocabulary.kinds[token] == TokenKind::kNormal) != normal) continue;
        const auto matches = [&](Token other) { return tokens_[other] == tokens_[token]; };
        index_.insert(hash_(tokens_[token]), matches, token);
      }
    }
  }

  Token find(std::string_view spelling) const {
    return index_.find(hash_(spelling), [&](Token token) { return tokens_[token] == spelling; });
  }

 private:
  std::span<const std::string_view> tokens_;
  std::hash<std::string_view> hash_;
  HashIndex index_;
};

}  // namespace

void append_spelled_bytes(std::string& bytes, std::string_view spelling) {
  while (!spelling.empty()) {
    const Character next = first_character(spelling);
    if (next.code < kByteOfCharacter.size() && kByteOfCharacter[next.code] != kAbsent) {
      bytes += static_cast<char>(kByteOfCharacter[next.code]);
    } else {
      bytes += spelling.substr(0, next.size);
    }
    spelling.remove_prefix(next.size);
  }
}

Bpe::Bpe(const Vocabulary& vocabulary) : ranks_(vocabulary.merges.size()) {
  const Spellings spellings(vocabulary);
  const auto is_normal = [&](Token token) {
    return token != kAbsent && vocabulary.kinds[token] == TokenKind::kNormal;
  };

  std::string spelling;
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    spelling.clear();
    append_character(spelling, kCharacterOfByte[byte]);
    const Token token = spellings.find(spelling);
    byte_tokens_[byte] = is_normal(token) ? token : kAbsent;
  }

  merges_.reserve(vocabulary.merges.size());
  for (const std::string_view& merge : vocabulary.merges) {
    const size_t space = merge.find(' ');
    const std::string_view left_text = merge.substr(0, space);
    const std::string_view right_text = merge.substr(space + 1);
    const Token left = spellings.find(left_text);
    const Token right = spellings.find(right_text);
    const Token result = spellings.find(spelling.assign(left_text).append(right_text));
    if (space == std::string_view::npos || std::min({left, right, result}) == kAbsent) {
      reject(
          "tokenizer.ggml.merges[{}]: expected two tokens that join to a third, found '{:.80}'; "
          "the file is corrupt, so download or convert it again",
          &merge - vocabulary.merges.data(), merge);
    }
    if (!is_normal(result)) continue;
    const uint64_t pair = pack(left, right);
    const auto matches = [&](int32_t rank) { return merges_[rank].pair == pair; };
    ranks_.insert(pair, matches, static_cast<int32_t>(merges_.size()));
    merges_.push_back({pair, result});
  }
}

int32_t Bpe::rank_of(Token left, Token right) const {
  const uint64_t pair = pack(left, right);
  return ranks_.find(pair, [&](int32_t rank) { return merges_[rank].pair == pair; });
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  // The symbols are a linked list. The queue is a heap of (rank, left symbol), and may hold pairs
  // that an earlier merge has since broken up.
  auto& symbols = scratch.symbols;
  auto& queue = scratch.queue;
  symbols.clear();
  for (const uint8_t byte : word) {
    const auto i = static_cast<int32_t>(symbols.size());
    if (byte_tokens_[byte] != kAbsent) symbols.push_back({byte_tokens_[byte], i - 1, i + 1});
  }
  const auto end = static_cast<int32_t>(symbols.size());

  const auto offer = [&](int32_t left) {
    if (left < 0 || symbols[left].next == end) return;
    const int32_t rank = rank_of(symbols[left].token, symbols[symbols[left].next].token);
    if (rank == kAbsent) return;
    queue.push_back(pack(rank, left));
    std::ranges::push_heap(queue, std::greater());
  };
  for (int32_t i = 0; i < end; ++i) offer(i);

  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const Merge& merge = merges_[queue.back() >> 32];
    const auto at = static_cast<int32_t>(queue.back());
    queue.pop_back();

    Scratch::Symbol& left = symbols[at];
    if (left.next == end || pack(left.token, symbols[left.next].token) != merge.pair) continue;
    left.token = merge.result;
    symbols[left.next].token = kAbsent;
    left.next = symbols[left.next].next;
    if (left.next != end) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  for (int32_t i = 0; i != end; i = symbols[i].next) tokens.push_back(symbols[i].token);
}

}  // namespace lode
