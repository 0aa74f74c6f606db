#include "text/tokenizer.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.hpp"
#include "base/thread_pool.hpp"
#include "formats/gguf.hpp"
#include "text/bpe.hpp"
#include "text/pre_tokenizer.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

constexpr std::string_view kMend = "the file is corrupt, so download or convert it again";

/// The types that byte-level vocabularies have no use for (unknown, byte) count as normal.
TokenKind kind_of(int64_t type) {
  return type >= 3 && type <= 5 ? static_cast<TokenKind>(type) : TokenKind::kNormal;
}

Vocabulary read_vocabulary(const Metadata& metadata) {
  if (const std::string& model = metadata.string("tokenizer.ggml.model"); model != "gpt2") {
    reject(
        "tokenizer.ggml.model: expected gpt2 (byte-level BPE), found '{}'; use a model of a family "
        "that Lode supports",
        model);
  }
  const auto& tokens = metadata.strings("tokenizer.ggml.tokens");
  const auto& merges = metadata.strings("tokenizer.ggml.merges");
  const auto id = [&](std::string_view key) -> std::optional<Token> {
    if (!metadata.has(key)) return std::nullopt;
    const int64_t token = metadata.integer(key);
    if (token < 0 || token >= std::ssize(tokens)) {
      reject("{}: expected an id below {}, found {}; {}", key, tokens.size(), token, kMend);
    }
    return token;
  };

  Vocabulary vocabulary{.pre_tokenizer = metadata.string("tokenizer.ggml.pre"),
                        .tokens = {tokens.begin(), tokens.end()},
                        .kinds = {},
                        .merges = {merges.begin(), merges.end()},
                        .bos = id("tokenizer.ggml.bos_token_id"),
                        .eos = id("tokenizer.ggml.eos_token_id")};
  for (const int64_t type : metadata.integers("tokenizer.ggml.token_type")) {
    vocabulary.kinds.push_back(kind_of(type));
  }
  return vocabulary;
}

/// A long text is encoded in parts of at least this size, side by side.
constexpr size_t kPartBytes = 32 << 10;
constexpr size_t kMostParts = 8;

/// The first place from `from` on where a letter meets a space or a new line, or else the end. No
/// word, and no character's normal form, reaches across such a place or depends on its other side.
size_t next_seam(std::string_view text, size_t from) {
  for (size_t at = std::max<size_t>(from, 1); at < text.size(); ++at) {
    const int letter = text[at - 1] | ' ';
    if ((text[at] == ' ' || text[at] == '\n') && letter >= 'a' && letter <= 'z') return at;
  }
  return text.size();
}

/// Appends words to one list of tokens. Most words of a long text have come before, and their
/// tokens are copied from where they did.
class WordEncoder {
 public:
  WordEncoder(const Bpe& bpe, size_t text_size, std::vector<Token>& tokens)
      : bpe_(bpe), tokens_(tokens), seen_(std::bit_ceil(std::min(text_size / 16, kMostSeen))) {}

  void append(std::string_view word) {
    Seen& seen = seen_[std::hash<std::string_view>()(word) & (seen_.size() - 1)];
    if (seen.word == word) {
      for (size_t i = seen.begin; i < seen.end; ++i) tokens_.push_back(tokens_[i]);
      return;
    }
    seen.word = word;
    seen.begin = tokens_.size();
    bpe_.encode(word, scratch_, tokens_);
    seen.end = tokens_.size();
  }

 private:
  static constexpr size_t kMostSeen = 1 << 15;

  struct Seen {
    std::string word;
    size_t begin = 0;
    size_t end = 0;
  };

  const Bpe& bpe_;
  std::vector<Token>& tokens_;
  Bpe::Scratch scratch_;
  std::vector<Seen> seen_;  ///< By hash; a later word takes the place of an earlier one
};

}  // namespace

struct Tokenizer::Tables {
  explicit Tables(const Vocabulary& vocabulary);

  std::string_view piece(Token token) const {
    return std::string_view(pieces).substr(offsets[token], offsets[token + 1] - offsets[token]);
  }

  void check(Token token) const {
    if (token < 0 || token >= std::ssize(kinds)) {
      reject("expected a token id from 0 to {}, found {}; use ids of this model's tokenizer",
             kinds.size() - 1, token);
    }
  }

  /// The longest added token that `text` starts with.
  std::optional<Token> added_prefix(std::string_view text) const;
  std::optional<Token> find_added(std::string_view text) const;
  std::vector<Token> encode(std::string_view text,
                            std::span<const MarkedText::Range> foreign) const;

  PreTokenizer pre_tokenizer;
  Bpe bpe;
  std::vector<TokenKind> kinds;
  std::string pieces;           ///< The bytes of all tokens, end to end
  std::vector<size_t> offsets;  ///< Of each token in `pieces`, and of their end
  std::vector<Token> added;     ///< In the order of their text
  std::array<bool, 256> starts_added{};
  bool added_has_seam = false;
  std::vector<Token> unused;
  std::vector<Token> stops;
  std::optional<Token> bos;
  std::optional<Token> eos;
};

Tokenizer::Tables::Tables(const Vocabulary& vocabulary)
    : pre_tokenizer(vocabulary.pre_tokenizer),
      bpe(vocabulary),
      kinds(vocabulary.kinds),
      offsets{0},
      bos(vocabulary.bos),
      eos(vocabulary.eos) {
  for (Token token = 0; token < std::ssize(kinds); ++token) {
    const std::string_view text = vocabulary.tokens[token];
    if (kinds[token] == TokenKind::kNormal) {
      append_spelled_bytes(pieces, text);
    } else if (kinds[token] == TokenKind::kUnused) {
      unused.push_back(token);
    } else if (!text.empty()) {
      pieces += text;
      added.push_back(token);
      starts_added[static_cast<uint8_t>(text[0])] = true;
      added_has_seam |= next_seam(text, 0) < text.size();
    }
    offsets.push_back(pieces.size());
  }
  std::ranges::stable_sort(added, {}, [&](Token token) { return piece(token); });

  // Files name only one of the two as their end, and models write both.
  for (const auto stop : {eos, find_added("<|im_end|>"), find_added("<|endoftext|>")}) {
    if (stop && !std::ranges::contains(stops, *stop)) stops.push_back(*stop);
  }
}

std::optional<Token> Tokenizer::Tables::added_prefix(std::string_view text) const {
  std::optional<Token> longest;
  std::span<const Token> candidates = added;  // Those that start with text[0, i)
  for (size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
    candidates = std::ranges::equal_range(candidates, text.substr(i, 1), {},
                                          [&](Token token) { return piece(token).substr(i, 1); });
    if (!candidates.empty() && piece(candidates[0]).size() == i + 1) longest = candidates[0];
  }
  return longest;
}

std::optional<Token> Tokenizer::Tables::find_added(std::string_view text) const {
  const std::optional<Token> token = added_prefix(text);
  return token && piece(*token) == text ? token : std::nullopt;
}

std::vector<Token> Tokenizer::Tables::encode(std::string_view text,
                                             std::span<const MarkedText::Range> foreign) const {
  std::vector<Token> tokens;
  WordEncoder words(bpe, text.size(), tokens);
  const std::function on_word = [&](std::string_view word) { words.append(word); };

  // Ordinary text runs from one added token to the next, across the edges of foreign ranges.
  size_t ordinary = 0;
  const auto cut_added_tokens = [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; i = std::max(i + 1, ordinary)) {
      if (!starts_added[static_cast<uint8_t>(text[i])]) continue;
      const std::optional<Token> token = added_prefix(text.substr(i, end - i));
      if (!token) continue;
      pre_tokenizer.split(text.substr(ordinary, i - ordinary), on_word);
      tokens.push_back(*token);
      ordinary = i + piece(*token).size();
    }
  };
  size_t trusted = 0;
  for (const MarkedText::Range& range : foreign) {
    cut_added_tokens(trusted, range.begin);
    trusted = range.end;
  }
  cut_added_tokens(trusted, text.size());
  pre_tokenizer.split(text.substr(ordinary), on_word);
  return tokens;
}

Tokenizer::Tokenizer(const Gguf& file) : Tokenizer(read_vocabulary(file.metadata())) {}

Tokenizer::Tokenizer(const Vocabulary& vocabulary) {
  if (vocabulary.tokens.empty() || vocabulary.kinds.size() != vocabulary.tokens.size()) {
    reject("expected tokens and a type for each, found {} tokens and {} types; {}",
           vocabulary.tokens.size(), vocabulary.kinds.size(), kMend);
  }
  tables_ = std::make_unique<Tables>(vocabulary);
}

Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

int Tokenizer::size() const { return static_cast<int>(tables_->kinds.size()); }

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  return encode(MarkedText(std::string(text)));
}

std::vector<Token> Tokenizer::encode(const MarkedText& text) const {
  const size_t count = std::min(text.size() / kPartBytes, kMostParts);
  if (count < 2 || tables_->added_has_seam)
    return tables_->encode(text.str(), text.foreign_ranges());

  std::vector<size_t> seams{0};
  for (size_t part = 1; part <= count; ++part) {
    seams.push_back(next_seam(text.str(), std::max(seams.back(), text.size() * part / count)));
  }
  std::vector<std::vector<Token>> parts(count);
  const auto tasks = static_cast<int>(count);
  ThreadPool(tasks, ThreadPool::Spin{}).run(tasks, [&](int index, int /*thread*/) {
    const MarkedText part = text.slice(seams[index], seams[index + 1]);
    parts[index] = tables_->encode(part.str(), part.foreign_ranges());
  });
  for (const std::vector<Token>& part : std::span(parts).subspan(1)) parts[0].append_range(part);
  return std::move(parts[0]);
}

std::string_view Tokenizer::piece(Token token) const {
  tables_->check(token);
  return tables_->piece(token);
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) bytes += piece(token);
  return repair_utf8(bytes);
}

TokenKind Tokenizer::kind(Token token) const {
  tables_->check(token);
  return tables_->kinds[token];
}

std::optional<Token> Tokenizer::find_added(std::string_view text) const {
  return tables_->find_added(text);
}

std::optional<Token> Tokenizer::bos() const { return tables_->bos; }

std::optional<Token> Tokenizer::eos() const { return tables_->eos; }

std::span<const Token> Tokenizer::stop_tokens() const { return tables_->stops; }

std::span<const Token> Tokenizer::unused_tokens() const { return tables_->unused; }

}  // namespace lode
