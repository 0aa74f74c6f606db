#include "text/reply_parser.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <array>
#include <nlohmann/json.hpp>
#include <random>

#include "text/json.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

using Kind = Delta::Kind;

const Tool kShell = {"shell", R"({"function": {"parameters": {
    "$defs": {"Count": {"type": "integer"}, "Loop": {"$ref": "#/$defs/Loop"}},
    "properties": {
      "cmd": {"type": "string"}, "mode": {"enum": ["1", "2"]}, "flag": {"type": "boolean"},
      "count": {"$ref": "#/$defs/Count"}, "loop": {"$ref": "#/$defs/Loop"},
      "list": {"type": "array"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}})"};

const ReplyFormat kPlain{.tools = {kShell}};
const ReplyFormat kThinking{.thinking = true, .tools = {kShell}};

const std::string kOpen = "<tool_call>\n<function=shell>\n";
const std::string kClose = "</function>\n</tool_call>";

std::string parameter(const std::string& key, const std::string& value) {
  return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}

std::string call(const std::string& command) { return kOpen + parameter("cmd", command) + kClose; }

std::vector<Delta> parse_in_pieces(const ReplyFormat& format, std::string_view text, size_t size,
                                   bool cut_off = false) {
  ReplyParser parser(format);
  std::vector<Delta> parts;
  const auto add = [&](const std::vector<Delta>& deltas) {
    for (const Delta& delta : deltas) {
      EXPECT_TRUE(!delta.text.empty() && valid_prefix(delta.text) == delta.text.size());
      if (parts.empty() || parts.back().kind != delta.kind) parts.push_back({delta.kind, ""});
      parts.back().text += delta.text;
    }
  };
  for (size_t i = 0; i < text.size(); i += size) add(parser.push(text.substr(i, size)));
  add(parser.finish(cut_off));
  return parts;
}

/// Such as "thinking[a] call[shell] json[{}] ". Checks that the size of the pieces does not matter.
std::string parse(const ReplyFormat& format, std::string_view text, bool cut_off = false) {
  const std::vector<Delta> parts = parse_in_pieces(format, text, text.size(), cut_off);
  for (const size_t size : {1, 2, 7}) {
    EXPECT_TRUE(parse_in_pieces(format, text, size, cut_off) == parts) << size << ": " << text;
  }
  constexpr std::array kNames = {"thinking[", "answer[", "call[", "json["};
  std::string shown;
  for (const Delta& part : parts) shown += kNames[static_cast<int>(part.kind)] + part.text + "] ";
  return shown;
}

std::string shown_call(const std::string& command) {
  return R"(call[shell] json[{"cmd":")" + escape_json(command) + "\"}] ";
}

TEST(ReplyParser, SeparatesThinkingFromTheAnswer) {
  EXPECT_EQ(parse(kThinking, "a < b\n</think>\n\n  é\n"), "thinking[a < b] answer[  é\n] ");
  EXPECT_EQ(parse(kThinking, "a</think>b"), "thinking[a] answer[b] ");
  EXPECT_EQ(parse(kThinking, "a</thi"), "thinking[a</thi] ");
  EXPECT_EQ(parse(kPlain, "<think>\na\n</think>\n\nb"), "thinking[a] answer[b] ");
  EXPECT_EQ(parse(kPlain, "\na<think></think>"), "answer[\na<think></think>] ");
  EXPECT_EQ(parse({.raw = true}, "<think>\n</think>\n"), "answer[<think>\n</think>\n] ");
}

TEST(ReplyParser, LeavesNoStrayTag) {
  EXPECT_EQ(parse(kThinking, "I end with `</think>`.\n</think>\n\n" + call("ls")),
            "thinking[I end with `</think>`.] " + shown_call("ls"));
  EXPECT_EQ(parse(kThinking, "a\n</think>\nb\n</think>\n\n" + call("ls")),
            "thinking[a] answer[b] " + shown_call("ls"));
}

TEST(ReplyParser, StopsOnlyInTheAnswer) {
  const ReplyFormat format{.thinking = true, .stops = {"bcd", "c!", "", "\n"}, .tools = {kShell}};
  EXPECT_EQ(parse(format, "bcd\n</think>\n\nabcbcde"), "thinking[bcd] answer[abc] ");
  EXPECT_EQ(parse(format, "</think>abc"), "answer[abc] ");
  EXPECT_EQ(parse(format, "</think>b" + call("bcd")), "answer[b] " + shown_call("bcd"));

  ReplyParser parser({.stops = {"\n"}});
  parser.push("a\n");
  ASSERT_TRUE(parser.stopped_by());
  EXPECT_EQ(*parser.stopped_by(), "\n");
}

TEST(ReplyParser, KeepsAStringValueExactly) {
  for (const std::string& value : std::vector<std::string>{
           "pwd && ls < x &amp;", "{\n}\n\n", "\n 1", "", "a</parameter>b</function>c</think>",
           "if '<tool_call>' in x", "see\n" + call("quoted") + "\nabove", call("a") + call("b"),
           "<tool_call>\n<function=unfinished>", "<parameter=cmd>\n<parameter=other>"}) {
    EXPECT_EQ(parse(kPlain, call(value)), shown_call(value));
  }
}

TEST(ReplyParser, PassesAStringOnBeforeItEnds) {
  ReplyParser parser(kPlain);
  const std::vector<Delta> expected = {{Kind::kCall, "shell"}, {Kind::kArguments, R"({"cmd":"ec)"}};
  EXPECT_TRUE(parser.push(kOpen + "<parameter=cmd>\nec") == expected);
}

TEST(ReplyParser, TypesValuesByTheSchema) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"cmd", "1", R"("1")"},       {"mode", "1", R"("1")"},     {"count", " 1", "1"},
      {"count", "one", R"("one")"}, {"flag", "True", "true"},    {"list", "[1, {}]", "[1,{}]"},
      {"note", "None", "null"},     {"note", "12", R"("12")"},   {"note", R"("a")", R"("\"a\"")"},
      {"loop", "1.5", "1.5"},       {"other", "a b", R"("a b")"}};
  for (const auto& [key, value, json] : cases) {
    EXPECT_EQ(parse(kPlain, fmt::format("{}{}{}", kOpen, parameter(key, value), kClose)),
              fmt::format(R"(call[shell] json[{{"{}":{}}}] )", key, json));
  }
}

TEST(ReplyParser, DoesWithoutClosingTags) {
  const std::string start = kOpen + "<parameter=cmd>\nls";
  for (const char* end : {"\n</function>\n</tool_call>", "\n</parameter>\n</tool_call>",
                          "\n</tool_call>", "</parameter></function>", "\n</parameter>\n", ""}) {
    EXPECT_EQ(parse(kPlain, start + end), shown_call("ls")) << end;
  }
  EXPECT_EQ(parse(kPlain, start + "\n" + parameter("count", "2") + kClose),
            R"(call[shell] json[{"cmd":"ls","count":2}] )");
  EXPECT_EQ(parse(kPlain, start, true), R"(call[shell] json[{"cmd":"ls] )");
}

TEST(ReplyParser, ReadsSeveralCalls) {
  EXPECT_EQ(parse(kPlain, "Two.\n\n" + call("a") + "\n" + kOpen + kClose + "\nDone"),
            "answer[Two.] " + shown_call("a") + "call[shell] json[{}] answer[Done] ");
}

TEST(ReplyParser, RunsACallInTheThinkingOnlyIfTheReplyEndsWithIt) {
  EXPECT_EQ(parse(kThinking, "So.\n" + call("a") + "\n" + call("b") + "\n"),
            "thinking[So.] " + shown_call("a") + shown_call("b"));
  EXPECT_EQ(parse(kThinking, call("rm") + "\nNo.\n" + call("ls")),
            "thinking[" + call("rm") + "\nNo.] " + shown_call("ls"));
  EXPECT_EQ(parse(kThinking, call("rm") + "\n</think>\n\nNo."),
            "thinking[" + call("rm") + "] answer[No.] ");
}

TEST(ReplyParser, LeavesACallOfAnUnknownToolAsText) {
  const std::string text = "<tool_call>\n<function=bash>\n" + parameter("x", call("a")) + kClose;
  EXPECT_EQ(parse(kPlain, text), "answer[" + text + "] ");
  EXPECT_EQ(parse({}, call("a")), "answer[" + call("a") + "] ");
  EXPECT_EQ(parse({.undeclared_tools = true}, call("a")), shown_call("a"));

  ReplyParser parser(kPlain);
  parser.push(text);
  EXPECT_THAT(parser.rejected_calls(), testing::ElementsAre("bash"));
}

TEST(ReplyParser, MakesValidJsonOfAnyMarkup) {
  const std::vector<std::string> parts = {kOpen,
                                          kOpen,
                                          kClose,
                                          "<parameter=cmd>",
                                          "<parameter=count>\n",
                                          "</parameter>",
                                          "</function>",
                                          "</tool_call>",
                                          "<tool_call>",
                                          "<function=x>",
                                          "</think>",
                                          "<think>",
                                          "\n",
                                          " ",
                                          "\"",
                                          "1",
                                          "<",
                                          "é",
                                          "\xE4",
                                          "stop"};
  std::mt19937 random(1);
  int calls = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text;
    for (size_t n = 1 + random() % 14; n > 0; --n) text += parts[random() % parts.size()];
    const ReplyFormat format{.thinking = trial % 3 == 0, .stops = {"stop"}, .tools = {kShell}};
    parse(format, text);
    const std::vector<Delta> parsed = parse_in_pieces(format, text, 3);
    for (size_t i = 0; i < parsed.size(); ++i) {
      if (parsed[i].kind != Kind::kCall) continue;
      ASSERT_TRUE(i + 1 < parsed.size() && Json::accept(parsed[i + 1].text)) << text;
      ++calls;
    }
    ASSERT_FALSE(HasFailure());
  }
  EXPECT_GT(calls, 500);
}

}  // namespace
}  // namespace lode
