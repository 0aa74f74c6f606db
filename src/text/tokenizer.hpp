// Byte-level BPE: text to token ids and back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/portable.hpp"
#include "text/marked_text.hpp"

namespace lode {

class Gguf;

/// The values of `tokenizer.ggml.token_type`.
enum class TokenKind : uint8_t { kNormal = 1, kControl = 3, kUserDefined = 4, kUnused = 5 };

/// A tokenizer as a model file spells it. The views need only outlive Tokenizer's constructor.
struct Vocabulary {
  std::string_view pre_tokenizer;        ///< `qwen35`, `qwen2` or `smollm`
  std::vector<std::string_view> tokens;  ///< Normal ones are in the GPT-2 alphabet
  std::vector<TokenKind> kinds;
  std::vector<std::string_view> merges;  ///< "left right"; an earlier one has priority
  std::optional<Token> bos;
  std::optional<Token> eos;
};

/// Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  explicit Tokenizer(const Gguf& file);
  explicit Tokenizer(const Vocabulary& vocabulary);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  /// The number of ids, unused ones included.
  int size() const;

  /// Added tokens are recognised wherever their text occurs, and nothing is put in front. Bytes
  /// that are not UTF-8 are encoded as they are.
  std::vector<Token> encode(std::string_view text) const;

  /// The same, except that an added token with a foreign byte in it is ordinary text.
  std::vector<Token> encode(const MarkedText& text) const;

  /// The bytes of one token, which may begin or end inside a character: see Utf8Stream. Empty for
  /// an unused id. Throws InputError for an id out of range.
  std::string_view piece(Token token) const;

  /// The pieces joined, with U+FFFD for what is not UTF-8.
  std::string decode(std::span<const Token> tokens) const;

  TokenKind kind(Token token) const;

  /// The control or user-defined token with this text, such as "</think>".
  std::optional<Token> find_added(std::string_view text) const;

  std::optional<Token> bos() const;
  std::optional<Token> eos() const;

  /// The tokens that end an answer.
  std::span<const Token> stop_tokens() const;

  /// Ids that have logits but no text, and must never be emitted. Ascending.
  std::span<const Token> unused_tokens() const;

 private:
  struct Tables;
  std::unique_ptr<const Tables> tables_;
};

}  // namespace lode
