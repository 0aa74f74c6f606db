// Which texts the grammars match, and which schemas are refused.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <chrono>

#include "support/errors.hpp"
#include "text/grammar/automaton.hpp"
#include "text/grammar/characters.hpp"
#include "text/grammar/reply.hpp"
#include "text/utf8.hpp"

namespace lode::grammar {
namespace {

using test::refusal;
using testing::HasSubstr;
using Texts = std::vector<std::string>;

ReplyRules rules_for(std::string schema) { return {.schema = {{"schema", std::move(schema)}}}; }

Tool strict_tool(std::string_view schema) {
  return {"f", fmt::format(R"({{"function":{{"parameters":{}}}}})", schema), true};
}

std::string times(int count, std::string_view text) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

std::string call(std::string_view name, std::string_view value) {
  return fmt::format(
      "<tool_call>\n<function={}>\n<parameter=n>\n{}\n</parameter>\n</function>\n</tool_call>",
      name, value);
}

class Language {
 public:
  explicit Language(const ReplyRules& rules) : grammar_(compile(rules)), automaton_(*grammar_) {}
  explicit Language(std::string schema) : Language(rules_for(std::move(schema))) {}

  bool has(std::string_view text) {
    return automaton_.accepts(automaton_.next(automaton_.start(), text));
  }

  void expect(const Texts& inside, const Texts& outside) {
    for (const std::string& text : inside) EXPECT_TRUE(has(text)) << text;
    for (const std::string& text : outside) EXPECT_FALSE(has(text)) << text;
  }

 private:
  std::shared_ptr<const Grammar> grammar_;
  Automaton automaton_;
};

TEST(Grammar, SpellsEachCharacterOfASetAndNoOther) {
  const CharacterSet set =
      CharacterSet('a', 0x812) | CharacterSet(0xCFC1, 0x10041) | CharacterSet(0x3FFFF, 0x100000);
  Grammar grammar;
  grammar.finish(bare_character(grammar, set, kReturn));
  Automaton automaton(grammar);
  const State start = automaton.start();
  for (char32_t code = 0; code <= CharacterSet::kLast; ++code) {
    if (code >= 0xD800 && code <= 0xDFFF) continue;
    std::string text;
    append_character(text, code);
    ASSERT_EQ(automaton.accepts(automaton.next(start, text)), set.contains(code)) << uint32_t{code};
  }
}

TEST(Grammar, AnyValueIsJsonAndUnicode) {
  Language("{}").expect(
      {"null", "-0.5e+10", R"("\u00e9\ud83d\ude00\/\n é")", "[]", "[ ]", R"({"a":[1, {"":true}]})",
       "{\n\t\"a\": 1,\n  \"b\": [\n    2\n  ]\n}"},
      {"", "01", "1.", "1e999", "+1", "[1,]", R"({"a":1,})", "{a:1}", "\"\n\"", R"("\x")",
       R"("\ud83d")", R"("\ude00")", "\"\xC0\x80\"", "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\""});
}

TEST(Grammar, NeitherWhiteSpaceNorDigitsRunOn) {
  Language("{}").expect({"[\n" + times(32, " ") + "]", times(20, "9")},
                        {" 1", "1\n", "[  ]", "[\n\n]", "[\n" + times(33, " ") + "]",
                         times(21, "9"), "0." + times(21, "1")});
}

TEST(Grammar, NumbersAreExactlyThoseWithinBounds) {
  const std::vector<double> bounds = {-120, -10, -9.95, -0.5, 0, 0.05, 1, 7.25, 99, 100, 101.5};
  for (const double low : bounds) {
    for (const double high : bounds) {
      if (high - low < 1.5) continue;
      constexpr std::string_view kSchema = R"({{"type":"{}","{}":{},"{}":{}}})";
      Language reals(fmt::format(kSchema, "number", "exclusiveMinimum", low, "maximum", high));
      Language integers(fmt::format(kSchema, "integer", "minimum", low, "exclusiveMaximum", high));
      for (int twentieths = -2500; twentieths <= 2500; ++twentieths) {
        const double number = twentieths / 20.0;
        const std::string text = fmt::format("{}", number);
        ASSERT_EQ(reals.has(text), number > low && number <= high)
            << low << ' ' << high << ' ' << text;
        ASSERT_EQ(integers.has(text), twentieths % 20 == 0 && number >= low && number < high)
            << low << ' ' << high << ' ' << text;
      }
    }
  }
  Language(R"({"type":"integer","maximum":9223372036854775807})")
      .expect({"9223372036854775807"}, {"9223372036854775808"});
  Language(R"({"type":"number","exclusiveMaximum":1})")
      .expect({"0.999999999999999"}, {"0.99999999999999999", "1.0"});
}

TEST(Grammar, LargeBoundsAreCountedExactly) {
  const auto string = [](int length) { return '"' + times(length, "é") + '"'; };
  Language(R"({"type":"string","minLength":1000,"maxLength":1001})")
      .expect({string(1000), string(1001)}, {string(999), string(1002)});
  const auto array = [](int length) { return '[' + times(length - 1, "[],") + "0]"; };
  Language(R"({"type":"array","minItems":300,"maxItems":4000000000})")
      .expect({array(300), array(301)}, {array(299)});
}

TEST(Grammar, ObjectsKeepTheirOrderAndOtherNamesAreOther) {
  const std::string properties =
      R"("properties":{"a":{"type":"null"},"ab":{"type":"null"},"c":{"type":"null"}},"required":["ab"])";
  Language("{" + properties + "}")
      .expect({R"({"ab":null})", R"({"a":null,"ab":null,"c":null})"},
              {"{}", R"({"a":null})", R"({"ab":null,"a":null})", R"({"ab":null,"x":1})"});
  Language("{" + properties + R"(,"additionalProperties":{"type":"integer"}})")
      .expect({R"({"ab":null,"abc":1,"":2,"x":3})"},
              {R"({"ab":null,"c":1})", R"({"ab":null,"\u0063":1})", R"({"ab":null,"x":null})"});
}

TEST(Grammar, PatternsSearchUnlessAnchored) {
  Language(R"({"pattern":"^a\\d{2,3}|[^\\w\\s]$"})")
      .expect({R"("a12")", R"("a1234x")", R"("xyz\"")", "5"}, {R"("a1")", R"("ba12")", R"("!a")"});
  Language(R"({"pattern":"^(?:a*|b-)*[\\u00e9\\t.-]?$"})")
      .expect({R"("")", R"("aab-aé")", R"("\t")", R"("-")"}, {R"("b")", R"("éé")", R"("x")"});
}

TEST(Grammar, APatternMayHaveLengthsThatItKeepsTo) {
  const auto schema = [](int least, int most) {
    return rules_for(fmt::format(
        R"({{"pattern":"^(a|bc){{2,3}}d?$","minLength":{},"maxLength":{}}})", least, most));
  };
  Language(schema(2, 7)).expect({R"("aa")", R"("bcbcbcd")"}, {R"("a")"});
  EXPECT_THAT(refusal([&] { compile(schema(3, 7)); }), HasSubstr("beside a length"));
  EXPECT_THAT(refusal([&] { compile(schema(2, 6)); }), HasSubstr("beside a length"));
  Language(R"({"format":"uri","minLength":1,"maxLength":2083})")
      .expect({R"("ftp://example.org")"}, {R"("")"});
}

TEST(Grammar, FormatsAreEnforced) {
  const auto format = [](std::string_view name) {
    return Language(fmt::format(R"({{"type":"string","format":"{}"}})", name));
  };
  Language dates = format("date");
  for (const int year : {1900, 2000, 2023, 2024}) {
    for (unsigned day = 0; day < 14 * 33; ++day) {
      const auto date = std::chrono::year(year) / (day / 33) / (day % 33);
      ASSERT_EQ(dates.has(fmt::format(R"("{}-{:02}-{:02}")", year, day / 33, day % 33)), date.ok());
    }
  }
  format("date-time")
      .expect({R"("2024-02-29T23:59:59.5+01:00")", R"("2025-01-31T00:00:00Z")"},
              {R"("2024-02-29T24:00:00Z")", R"("2024-02-29T23:00:00")"});
  format("uuid").expect({R"("123e4567-e89b-12d3-a456-426614174000")"}, {R"("123e4567")"});
  format("ipv4").expect({R"("192.0.2.255")"}, {R"("192.0.2.256")", R"("192.0.02.1")"});
  format("email").expect({R"("a.b+c@mail.example.org")"}, {R"("a..b@example.org")", R"("a@b")"});
  format("uri").expect({R"("https://example.org:80/a%20b?c=d#e")"},
                       {R"("https://example.org/a b")"});
}

TEST(Grammar, AlternativesThatBeginAlikeDoNotMultiply) {
  Language(R"({"anyOf":[{"type":"null"},
      {"type":"array","prefixItems":[{"$ref":"#"},{"const":1}],"items":false,"minItems":2},
      {"type":"array","prefixItems":[{"$ref":"#"},{"const":2}],"items":false,"minItems":2}]})")
      .expect({times(100, "[") + "null" + times(50, ",1],2]")}, {"[null,3]"});
}

TEST(Grammar, ThinkingIsFreeUntilItsEnd) {
  ReplyRules rules = rules_for(R"({"type":"integer"})");
  rules.thinking = true;
  Language(rules).expect({"Hm <</think \xFF", "Hm\n</think>\n\n5", "</think>\n5"},
                         {"</think>", "</think>\n\nfive", "</think>\n\n</think>\n\n5"});
}

TEST(Grammar, CallsFollowTheChoice) {
  ReplyRules rules{
      .tools = {strict_tool(R"({"properties":{"n":{"type":"integer"}}})"), Tool{"loose"}}};
  const std::string two = call("f", "1") + '\n' + call("loose", "a < b\n<p>");
  Language(rules).expect({"", "Text <b>", "Text\n\n" + call("f", "1"), two},
                         {call("f", "one"), call("g", "1"), call("loose", "</parameter>")});
  rules.must_call = true;
  Language(rules).expect({two}, {"", "Text\n\n" + call("f", "1")});
  rules.one_call = true;
  Language(rules).expect({call("f", "1")}, {two});
}

TEST(Grammar, ABareStringIsNeverReadAsAValueThatTheSchemaForbids) {
  const auto calls = [](std::string_view schema) {
    return Language(
        ReplyRules{.tools = {strict_tool(fmt::format(R"({{"properties":{{"n":{}}}}})", schema))}});
  };
  calls(R"({"type":"string"})").expect({call("f", "7"), call("f", " {}")}, {});
  calls(R"({"type":["string","integer","array"],"minimum":50,"minItems":1})")
      .expect({call("f", "70"), call("f", "a7"), call("f", "{}")},
              {call("f", "7"), call("f", " 7"), call("f", "[]")});
  calls(R"({"enum":["1",2,"x"]})").expect({call("f", "2"), call("f", "x")}, {call("f", "1")});
}

TEST(Grammar, RefusesByNameWhatItCannotEnforce) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"properties":{"a":{"multipleOf":2}}})", R"(schema: "multipleOf" at #/properties/a)"},
      {R"({"anyOf":[{},{"not":{}}]})", R"("not" at #/anyOf/1)"},
      {R"({"uniqueItems":true})", R"("uniqueItems" at #)"},
      {R"({"propertyNames":{"maxLength":2}})", R"("propertyNames" at #)"},
      {R"({"format":"color"})", R"("format" at #: expected date)"},
      {R"({"pattern":"a(?=b"})", "without lookaround"},
      {R"({"pattern":"\\bword"})", R"("pattern" at #)"},
      {R"({"pattern":"[a"})", "found the end"},
      {R"({"pattern":"a","allOf":[{"format":"date"}]})", "beside another pattern"},
      {R"({"enum":["a","bb"],"maxLength":1})", R"("maxLength" at #)"},
      {R"({"oneOf":[{"type":"number"},{"type":"integer"}]})", R"("oneOf" at #)"},
      {R"({"oneOf":[{"type":"object","properties":{"k":{"const":1}}},
                    {"type":"object","properties":{"k":{"const":2}}}]})",
       R"("oneOf" at #)"},
      {R"({"type":"text"})", R"("type" at #: expected the name of a JSON type)"},
      {R"({"minItems":-1})", R"("minItems" at #)"},
      {R"({"items":[3]})", "expected a schema at #/items/0, found 3"},
      {R"({"$ref":"other.json"})", R"("$ref" at #)"},
      {R"({"$ref":"#/title","title":"x"})", R"("$ref" at #)"},
      {R"({"anyOf":[{"$ref":"#"},{}]})", "a circle"},
      {R"({"type":"integer","minimum":0.2,"maximum":0.8})", "some value satisfies"},
      {R"({"type":"array","items":{"$ref":"#"},"minItems":1})", "some value satisfies"},
      {R"({"type":"object","required":["a"],"additionalProperties":false})",
       "some value satisfies"},
      {times(25, R"({"items":)") + "{}" + times(25, "}"), "at most 24 deep"},
      {R"({"anyOf":[)" + times(5000, "{},") + "{}]}", "at most 5000 subschemas"},
      {R"({"allOf":[)" + times(40, R"({"anyOf":[{},{}]},)") + "{}]}", "multiply out"},
      {R"({"pattern":"(a){4000000000}"})", "at most 500000 nodes"},
  };
  for (const auto& [schema, message] : cases) {
    const ReplyRules rules = rules_for(schema);
    EXPECT_THAT(refusal([&] { compile(rules); }), HasSubstr(message));
  }
  EXPECT_THAT(refusal([] { compile({.tools = {strict_tool(R"({"required":["a>"]})")}}); }),
              HasSubstr("the strict tool f: expected names"));
}

}  // namespace
}  // namespace lode::grammar
