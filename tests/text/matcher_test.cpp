// Random walks through the masks: they never get stuck, and end in values that the schema allows.
#include "text/grammar/matcher.hpp"

#include <fmt/core.h>

#include "support/random.hpp"
#include "text/grammar/reply.hpp"
#include "text/grammar/token_index.hpp"
#include "text/reply_parser.hpp"
#include "text/schema_judge.hpp"
#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace lode::grammar {
namespace {

constexpr Token kStop = 256;
constexpr Token kControl = 257;
constexpr std::array kStops = {kStop};

/// Token b is the byte b. The others cross the borders of values, characters and tags.
Tokenizer make_tokenizer() {
  std::vector<std::string> pieces;
  for (char32_t byte = 0, spare = 256; byte < 256; ++byte) {
    const bool hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
    append_character(pieces.emplace_back(), hidden ? spare++ : byte);
  }
  pieces.insert(pieces.end(), {"<|im_end|>", "<|im_start|>"});
  std::vector<TokenKind> kinds(256, TokenKind::kNormal);
  kinds.resize(pieces.size(), TokenKind::kControl);
  for (const char* piece : {"</think>",
                            "<tool_call>",
                            "</tool_call>",
                            "<tool_call><function=f>",
                            "\n</parameter>\n",
                            "</parameter>",
                            "</function>",
                            "<parameter=",
                            "</",
                            "parameter",
                            "\":",
                            "\": \"",
                            "\",",
                            "\"}",
                            "\"]}",
                            "{\"",
                            "[{",
                            "},",
                            ",\n  ",
                            "\n\n",
                            "\\n",
                            "\\\"",
                            "\\ud83d",
                            "\\ude00",
                            "null",
                            "true",
                            "12",
                            "0.",
                            "-1",
                            "ab",
                            "abc",
                            "abcde",
                            "name",
                            " the",
                            "é",
                            "é日本",
                            "\xE6\x97",
                            "\xA5\"",
                            "a plain token of 24 signs",
                            "a plain token of 24 sign"}) {
    std::string& spelling = pieces.emplace_back();
    for (const char byte : std::string_view(piece)) spelling += pieces[static_cast<uint8_t>(byte)];
    kinds.push_back(TokenKind::kNormal);
  }
  return Tokenizer(Vocabulary{"qwen35", {pieces.begin(), pieces.end()}, kinds, {}, {}, kStop});
}

/// Objects, so that each is also a tool's parameters. Some are as pydantic and zod write them.
const std::vector<std::string> kSchemas = {
    R"({"type":"object"})",
    R"({"$defs":{"Node":{"properties":{"name":{"maxLength":4,"minLength":2,"title":"Name",
        "type":"string"},"kids":{"default":[],"items":{"$ref":"#/$defs/Node"},"maxItems":2,
        "type":"array"},"next":{"anyOf":[{"$ref":"#/$defs/Node"},{"type":"null"}]}},
        "required":["name"],"type":"object","additionalProperties":false}},"$ref":"#/$defs/Node"})",
    R"({"type":"object","properties":{"id":{"type":"integer","minimum":-9007199254740991,
        "maximum":9007199254740991},"p":{"type":"number","exclusiveMinimum":0,"exclusiveMaximum":1},
        "pair":{"type":"array","prefixItems":[{"type":"boolean"},{"enum":["a\"\n",1.5,null,[1]]}],
        "items":{"type":"string","nullable":true},"minItems":1,"maxItems":4},
        "tag":{"type":"string","pattern":"^(ab|[x-z]{2,3})+-[^a-y]*$"}},
        "required":["id","p","pair","tag"],"additionalProperties":false})",
    R"({"type":"object","properties":{"pet":{"oneOf":[{"$ref":"#/$defs/Cat"},{"$ref":"#/$defs/Dog"},
        {"type":"string","minLength":26}],"discriminator":{"propertyName":"kind"}}},
        "required":["pet"],"$defs":{
        "Cat":{"type":"object","properties":{"kind":{"const":"cat"}},"required":["kind"]},
        "Dog":{"type":"object","properties":{"kind":{"const":"dog"},"a":{"type":"null"}},
        "required":["kind"],"additionalProperties":{"type":"integer","maximum":-3}}}})",
    R"({"type":"object","allOf":[{"properties":{"a":{"type":"number","minimum":2},"never":false},
        "additionalProperties":{"type":["string","boolean"]}},{"properties":{"a":{"type":"integer",
        "maximum":40},"b":{"maxLength":3}},"required":["a"]}],
        "anyOf":[{"required":["b"]},{"required":["c"]}]})",
    R"({"type":"object","properties":{"text":{"type":"string"},"mixed":{"type":["string","integer"],
        "minimum":50},"maybe":{"type":["string","null"],"maxLength":30},"pick":{"enum":["1",2,"x"]},
        "found":{"type":"string","pattern":"ab"},
        "long":{"type":"string","pattern":"^[a-z ]{40,70}$"}},"required":["text","mixed","maybe","pick"]})",
};

class Masks : public testing::Test {
 protected:
  Constraint constrain(const ReplyRules& rules) const { return {compile(rules), &index}; }
  Constraint constrain(const std::string& schema) const {
    return constrain({.schema = {{"schema", schema}}});
  }

  /// Half of the picks favour what closes something, so that walks end.
  Token pick(const TokenMask& mask) {
    std::vector<Token> allowed;
    std::vector<Token> closing;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      if (!mask.allows(token)) continue;
      allowed.push_back(token);
      if (tokenizer.piece(token).find_first_of("\"]}<") != std::string_view::npos) {
        closing.push_back(token);
      }
    }
    if (allowed.empty()) throw std::logic_error("the walk is stuck");
    const std::vector<Token>& some = closing.empty() || random.below(2) == 0 ? allowed : closing;
    return some[random.below(static_cast<int>(some.size()))];
  }

  /// Checks each mask against the automaton's verdict on each token by itself.
  std::string walk(const Constraint& constraint) {
    Matcher matcher(constraint, kStops);
    Automaton automaton(*constraint.grammar);
    std::string text;
    for (State state = automaton.start();;) {
      const auto mask = matcher.masks().front();
      for (Token token = 0; token < tokenizer.size(); ++token) {
        const bool expected =
            token == kStop
                ? automaton.accepts(state)
                : token != kControl && automaton.next(state, tokenizer.piece(token)) != kDead;
        if (mask->allows(token) != expected)
          ADD_FAILURE() << "token " << token << " after " << text;
      }
      const Token token = pick(*mask);
      if (token == kStop || HasFailure()) return text;
      matcher.advance(token);
      state = automaton.next(state, tokenizer.piece(token));
      text += tokenizer.piece(token);
    }
  }

  /// The answer, if there is one, and the arguments of each call.
  static std::vector<std::string> parse(const std::string& reply, ReplyFormat format) {
    ReplyParser parser(std::move(format));
    std::vector<Delta> deltas;
    for (const char& byte : reply)
      std::ranges::copy(parser.push({&byte, 1}), back_inserter(deltas));
    std::ranges::copy(parser.finish(), back_inserter(deltas));
    std::vector<std::string> values;
    for (const auto& [kind, text] : deltas) {
      if (kind == Delta::Kind::kThinking) continue;
      if (kind == Delta::Kind::kCall || values.empty()) values.emplace_back();
      if (kind != Delta::Kind::kCall) values.back() += text;
    }
    return values;
  }

  Tokenizer tokenizer = make_tokenizer();
  TokenIndex index{tokenizer};
  test::Random random{1};
};

TEST_F(Masks, LeadToAnswersAndCallsThatTheSchemaAllows) {
  for (const std::string& schema : kSchemas) {
    const test::SchemaJudge judge(schema);
    const std::vector<Tool> tools = {
        {"f", fmt::format(R"({{"function":{{"parameters":{}}}}})", schema), true}};
    for (const bool calls : {false, true}) {
      const Constraint constraint = constrain(
          {.thinking = true, .schema = {{"schema", schema}}, .tools = tools, .must_call = calls});
      int judged = 0;
      for (int trial = 0; trial < 100; ++trial) {
        const std::string reply = walk(constraint);
        for (const std::string& value :
             parse(reply, {.thinking = true, .json = true, .tools = tools})) {
          ASSERT_TRUE(Json::accept(value) && judge.allows(Json::parse(value)))
              << value << "\nfrom " << reply << "\nunder " << schema;
          ++judged;
        }
      }
      EXPECT_GT(judged, 20);
    }
  }
}

TEST_F(Masks, AreExactInAndAroundRunsOfAnAlphabet) {
  for (const char* pattern : {"[a-z]{2,6}", "[a-z ]{30}", "[^b]{1,5}", "[^日]{3}",
                              "[a-z]{1,3}[b-z]{2}", "(a[a-z]|[b-z][a-z]{3})", "[a-z]+-[a-zé]{2}"}) {
    const Constraint constraint =
        constrain(fmt::format(R"({{"type":"string","pattern":"^{}$"}})", pattern));
    for (int trial = 0; trial < 20; ++trial) EXPECT_TRUE(Json::accept(walk(constraint)));
  }
}

TEST_F(Masks, EndAtTheFirstDraftThatIsForbiddenOrStops) {
  const Constraint constraint = constrain(R"({"enum":[12,123]})");
  Matcher matcher(constraint, kStops);
  EXPECT_EQ(matcher.masks(std::array<Token, 3>{'1', '3', '2'}).size(), 2);
  const auto masks = matcher.masks(std::array<Token, 4>{'1', '2', kStop, '3'});
  ASSERT_EQ(masks.size(), 3);
  EXPECT_TRUE(masks[2]->allows('3') && masks[2]->allows(kStop));
  EXPECT_FALSE(masks[1]->allows(kStop));
  EXPECT_EQ(matcher.masks().front(), masks[0]);
}

TEST_F(Masks, StayRightAfterMoreStatesThanAreKept) {
  Constraint constraint = constrain(
      R"({"type":"array","items":{"anyOf":[{"$ref":"#"},{"maxLength":90001,"type":"string"}]}})");
  constraint.written = "[[[\"" + std::string(90'000, 'a');
  Matcher matcher(constraint, kStops);
  matcher.advance('a');
  EXPECT_FALSE(matcher.masks().front()->allows('a'));
  const auto masks = matcher.masks(std::array<Token, 4>{'"', ']', ']', ']'});
  ASSERT_EQ(masks.size(), 5);
  EXPECT_FALSE(masks[3]->allows(kStop));
  EXPECT_TRUE(masks[4]->allows(kStop));
}

TEST_F(Masks, AllowNothingWhenThereAreTooManyReadings) {
  const Constraint constraint = constrain(R"({"type":"string","pattern":"^((a?){900}){900}$"})");
  Matcher matcher(constraint, kStops);
  EXPECT_THAT(matcher.masks().front()->words(), testing::Each(0));
  EXPECT_TRUE(matcher.exhausted());
}

}  // namespace
}  // namespace lode::grammar
