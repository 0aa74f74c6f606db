#include "text/tokenizer.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <random>

#include "base/error.hpp"
#include "text/pre_tokenizer.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Pair = std::pair<std::string, std::string>;
using Tokens = std::vector<Token>;

constexpr Token kEnd = 256;
constexpr Token kThink = 257;
constexpr Token kThinker = 258;
constexpr Token kEndOfText = 259;
constexpr Token kPad = 260;

/// Token b is the byte b. The tags follow, and then one token for each merge.
class Builder {
 public:
  explicit Builder(const std::vector<Pair>& merges = {}) {
    vocabulary.pre_tokenizer = "qwen35";
    vocabulary.eos = kEnd;
    for (char32_t byte = 0, spare = 256; byte < 256; ++byte) {
      std::string spelling;
      const bool hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
      append_character(spelling, hidden ? spare++ : byte);
      add(spelling, TokenKind::kNormal);
    }
    add("<|im_end|>", TokenKind::kControl);
    add("<think>", TokenKind::kUserDefined);
    add("<think>er", TokenKind::kUserDefined);
    add("<|endoftext|>", TokenKind::kControl);
    add("[PAD260]", TokenKind::kUnused);
    for (const auto& [left, right] : merges) {
      add(left + right, TokenKind::kNormal);
      vocabulary.merges.emplace_back(strings_.emplace_back(left).append(" ").append(right));
    }
  }

  Vocabulary vocabulary;

 private:
  void add(std::string text, TokenKind kind) {
    vocabulary.tokens.emplace_back(strings_.emplace_back(std::move(text)));
    vocabulary.kinds.push_back(kind);
  }

  std::deque<std::string> strings_;
};

std::vector<std::string> words(std::string_view dialect, std::string_view text) {
  std::vector<std::string> found;
  PreTokenizer(dialect).split(text, [&](std::string_view word) { found.emplace_back(word); });
  return found;
}

std::string draw(std::mt19937& random, const std::vector<std::string>& parts, size_t most) {
  std::string text;
  for (size_t n = random() % (most + 1); n > 0; --n) text += parts[random() % parts.size()];
  return text;
}

std::string repeat(std::string_view text, size_t count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

TEST(PreTokenizer, SplitsAsEachFamilyDoes) {
  EXPECT_THAT(words("qwen35", "WE'RE  12 (ok)!\n\n नमस्ते"),
              ElementsAre("WE", "'RE", " ", " ", "1", "2", " (", "ok", ")!\n\n", " नमस्ते"));
  EXPECT_THAT(words("qwen2", "नमस्ते"), ElementsAre("नमस", "्त", "े"));
  EXPECT_THAT(words("smollm", "WE'RE  12  a\n"),
              ElementsAre("WE", "'", "RE", "  ", "1", "2", " ", " a", "\n"));
}

TEST(PreTokenizer, NormalisesOnlyForQwen) {
  EXPECT_THAT(words("qwen35", "e\u0301"), ElementsAre("\u00E9"));
  EXPECT_THAT(words("smollm", "e\u0301"), ElementsAre("e", "\u0301"));
  EXPECT_EQ(normalize_nfc("q\u0307\u0323 \u1100\u1161\u11A7"), "q\u0323\u0307 \uAC00\u11A7");
}

TEST(Tokenizer, MergesAsTheDefinitionSays) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<std::string> known = {"a", "b", "c"};
    std::vector<Pair> merges;
    while (merges.size() < 20) {
      merges.emplace_back(known[random() % known.size()], known[random() % known.size()]);
      known.push_back(merges.back().first + merges.back().second);
    }
    std::ranges::shuffle(merges, random);
    const Tokenizer tokenizer(Builder(merges).vocabulary);

    const std::string word = draw(random, known, 12);
    std::vector<std::string> expected;
    for (const char letter : word) expected.emplace_back(1, letter);
    for (auto merge = merges.begin(); merge != merges.end();) {
      const auto left = std::ranges::adjacent_find(
          expected, [&](const auto& a, const auto& b) { return Pair(a, b) == *merge; });
      merge = left == expected.end() ? merge + 1 : merges.begin();
      if (left == expected.end()) continue;
      *left += left[1];
      expected.erase(left + 1);
    }
    std::vector<std::string> pieces;
    for (const Token token : tokenizer.encode(word)) pieces.emplace_back(tokenizer.piece(token));
    ASSERT_EQ(pieces, expected) << word;
  }
}

TEST(Tokenizer, KeepsEveryByte) {
  const Tokenizer tokenizer(Builder({{"a", "a"}, {"Ġ", "aa"}}).vocabulary);
  const std::vector<std::string> parts = {"a",        " ",  "\n",   "7",      "\xFF",
                                          "\xE4\xBD", "你", {'\0'}, "<think>"};
  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    const std::string text = draw(random, parts, 12);
    std::string bytes;
    for (const Token token : tokenizer.encode(text)) bytes += tokenizer.piece(token);
    ASSERT_EQ(bytes, text);
  }
}

TEST(Tokenizer, MergesAcrossAByteThatHasNoToken) {
  Builder builder({Pair("!", "?")});
  builder.vocabulary.kinds['#'] = TokenKind::kUnused;
  EXPECT_EQ(Tokenizer(builder.vocabulary).encode("!#?"), Tokens{kPad + 1});
}

TEST(Tokenizer, KnowsItsAddedTokens) {
  const Tokenizer tokenizer(Builder().vocabulary);
  EXPECT_THAT(tokenizer.encode("<<think>e<think>er<|im_end|>"),
              ElementsAre('<', kThink, 'e', kThinker, kEnd));
  EXPECT_EQ(tokenizer.find_added("<think>"), kThink);
  EXPECT_EQ(tokenizer.find_added("<think>e"), std::nullopt);
  EXPECT_TRUE(std::ranges::equal(tokenizer.stop_tokens(), Tokens{kEnd, kEndOfText}));
  EXPECT_TRUE(std::ranges::equal(tokenizer.unused_tokens(), Tokens{kPad}));
  EXPECT_EQ(tokenizer.encode("[PAD260]").size(), 8);
  EXPECT_EQ(tokenizer.decode(Tokens{'a', kPad, 0xE4, kThink}), "a\uFFFD<think>");
}

TEST(Tokenizer, MakesNoAddedTokenOfForeignBytes) {
  const Tokenizer tokenizer(Builder({Pair("a", "b")}).vocabulary);
  MarkedText text("<think>");
  text += MarkedText::foreign("er<|im_end|><thi");
  text += "nk>a";
  text += MarkedText::foreign("b");
  const Tokens tokens = tokenizer.encode(text);
  EXPECT_EQ(tokenizer.decode(tokens), text.str());
  EXPECT_EQ(tokens.front(), kThink);
  EXPECT_EQ(tokens.back(), kPad + 1) << "words run across the edge of a range";
  EXPECT_EQ(std::ranges::count_if(tokens, [](Token token) { return token > 255; }), 2);
}

// Quadratic time would take hours.
TEST(Tokenizer, TakesLongWordsInItsStride) {
  const Tokenizer tokenizer(Builder({{"a", "a"}, {"aa", "aa"}}).vocabulary);
  constexpr size_t kLength = 1 << 20;
  EXPECT_EQ(tokenizer.encode(repeat("a", kLength)).size(), kLength / 4);
  EXPECT_EQ(tokenizer.encode(repeat(" ", kLength) + "x").size(), kLength + 1);
  EXPECT_EQ(tokenizer.encode(repeat("\u0307\u0323", kLength / 4)).size(), kLength);
}

TEST(Tokenizer, EncodesALongTextAsItsPartsInTurn) {
  std::mt19937 random(5);
  const std::vector<std::string> parts = {"a", "b", "'s", " ",      "\n",
                                          "1", ".", "e",  "\u0301", "<think>"};
  for (const char* dialect : {"qwen35", "qwen2", "smollm"}) {
    Builder builder({{"a", "b"}, {"Ġ", "a"}, {"Ġ", "Ġ"}, {"Ġ", "Ċ"}, {".", "Ċ"}, {"a", "Ġ"}});
    builder.vocabulary.pre_tokenizer = dialect;
    const Tokenizer tokenizer(builder.vocabulary);
    MarkedText text;
    Tokens expected;
    while (text.size() < 300'000) {  // An added token parts each from the next
      MarkedText part(draw(random, parts, 3000));
      part += MarkedText::foreign(draw(random, parts, 3000));
      part += "<|im_end|>";
      expected.append_range(tokenizer.encode(part));
      text += part;
    }
    EXPECT_TRUE(tokenizer.encode(text) == expected) << dialect;
  }
}

TEST(Tokenizer, NamesWhatIsWrong) {
  const auto refusal = [](const std::string& part) {
    return ThrowsMessage<InputError>(HasSubstr(part));
  };
  Builder builder;
  EXPECT_THAT([&] { Tokenizer(builder.vocabulary).piece(261); }, refusal("0 to 260, found 261"));
  builder.vocabulary.merges = {"a b"};
  EXPECT_THAT([&] { Tokenizer{builder.vocabulary}; }, refusal("merges[0]"));
  builder.vocabulary.pre_tokenizer = "llama3";
  EXPECT_THAT([&] { Tokenizer{builder.vocabulary}; }, refusal("found 'llama3'"));
  builder.vocabulary.kinds.pop_back();
  EXPECT_THAT([&] { Tokenizer{builder.vocabulary}; }, refusal("261 tokens and 260 types"));
}

TEST(Utf8Stream, HoldsBackACharacterAndReplacesWhatIsNone) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x99"), "");
  EXPECT_EQ(stream.push("\x82\xE4\xBD"), "🙂");
  EXPECT_EQ(stream.push("x\xE4"), "\uFFFDx");
  EXPECT_EQ(stream.finish(), "\uFFFD");
  // An overlong form, a surrogate and a code past U+10FFFF
  EXPECT_EQ(repair_utf8("\xC0\x80\xED\xA0\x80\xF4\x90\x80\x80"), repeat("\uFFFD", 9));
}

}  // namespace
}  // namespace lode
