// Chat templates, JSON schemas, and what a model writes.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "formats/gguf.hpp"
#include "fuzz/target.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "text/grammar/matcher.hpp"
#include "text/grammar/reply.hpp"
#include "text/jinja/template.hpp"
#include "text/json.hpp"
#include "text/reply_parser.hpp"
#include "text/tokenizer.hpp"

namespace lode::fuzz {
namespace {

Tool tool_with(std::string_view parameters, bool strict) {
  return {
      "f",
      fmt::format(R"({{"type":"function","function":{{"name":"f","parameters":{}}}}})", parameters),
      strict};
}

class JinjaTarget final : public Target {
 public:
  JinjaTarget() {
    for (const auto& item : cases_["variables"].items()) {
      variables_[item.key()] = jinja::Value::foreign(item.value());
    }
    variables_["messages"] =
        jinja::Value::foreign(Json::parse(R"([{"role":"user","content":"a"}])"));
  }

  std::vector<std::string> seeds() override {
    std::vector<std::string> sources = {read_file(test::data_folder() / "chat_template.jinja")};
    for (const Json& each : cases_["cases"]) {
      if (each[1].is_string()) sources.push_back(each[0]);
    }
    return sources;
  }

  void feed(std::string_view input) override { jinja::Template(input).render(variables_); }

 private:
  const Json cases_ = Json::parse(read_file(test::data_folder() / "jinja_cases.json"));
  jinja::Variables variables_;
};

/// A schema that is accepted must lead random picks to JSON, and never into a dead end.
class SchemaTarget final : public Target {
 public:
  std::vector<std::string> seeds() override {
    return {
        R"({"$defs":{"N":{"type":"object","properties":{"s":{"type":"string","minLength":1,
           "maxLength":4},"next":{"anyOf":[{"$ref":"#/$defs/N"},{"type":"null"}]}},
           "required":["s"],"additionalProperties":false}},"$ref":"#/$defs/N"})",
        R"({"type":"object","properties":{"i":{"type":"integer","minimum":-12,"maximum":1e9},
           "x":{"type":"number","exclusiveMinimum":0.5,"exclusiveMaximum":7}},"required":["i","x"]})",
        R"({"type":"array","prefixItems":[{"const":true},{"enum":["a",1.5,[null]]}],"minItems":3,
           "maxItems":5,"items":{"type":["string","null"],"format":"date-time"}})",
        R"({"type":"object","properties":{"p":{"type":"string",
           "pattern":"^(?:ab|[x-z\\d]{2,3})+\\u00e9?-[^a-y]*\\w\\.$"}},"required":["p"]})",
        R"({"allOf":[{"properties":{"a":{"minimum":2}}},{"required":["a"],"type":"object"}],
           "oneOf":[{"type":"object","properties":{"k":{"const":1}},"required":["k"]},
           {"type":"object","properties":{"k":{"const":2}},"required":["k"]}]})"};
  }

  void feed(std::string_view input) override {
    const Json schema = parse_json(input, "the schema");
    if (const auto answer = walk({.schema = {{"schema", std::string(input)}}})) {
      require(is_json(*answer), "an answer is JSON: " + *answer);
    }
    if (schema.contains("type") && schema["type"] == "object") {
      walk({.tools = {tool_with(input, /*strict=*/true)}, .must_call = true});
    }
  }

 private:
  /// A number may be too large for a double, and still be JSON.
  static bool is_json(const std::string& text) {
    try {
      return !Json::parse(text).is_discarded();
    } catch (const Json::out_of_range&) {
      return true;
    } catch (const Json::parse_error&) {
      return false;
    }
  }

  /// Nothing if the text has not ended in time.
  std::optional<std::string> walk(const grammar::ReplyRules& rules) const {
    constexpr int kSteps = 150;
    constexpr std::array kStops = {test::kTurnEnd};
    const grammar::Constraint constraint{grammar::compile(rules), &index_};
    grammar::Matcher matcher(constraint, kStops);
    test::Random random(1);
    std::string text;
    for (int step = 0; step < kSteps; ++step) {
      const auto mask = matcher.masks().front();
      if (matcher.exhausted()) break;
      if (mask->allows(kStops[0])) return text;
      std::vector<Token> allowed;
      for (Token token = 0; token < tokenizer_.size(); ++token) {
        const int weight = std::string_view("\"]}<").contains(static_cast<char>(token)) ? 40 : 1;
        if (mask->allows(token)) allowed.insert(allowed.end(), weight, token);
      }
      require(!allowed.empty(), "some token may follow " + text);
      const Token token = allowed[random.below(static_cast<int>(allowed.size()))];
      matcher.advance(token);
      text += tokenizer_.piece(token);
    }
    return std::nullopt;
  }

  test::TempFolder folder_;
  Tokenizer tokenizer_{Gguf(least_model(test::Arch::kQwen35).write(folder_.path()))};
  grammar::TokenIndex index_{tokenizer_};
};

/// The first byte's bits choose the format. A reply means the same however it is cut into pieces.
class ReplyTarget final : public Target {
 public:
  std::vector<std::string> seeds() override {
    return {
        "\x01Plan é.\n</think>\n\nSee.\n\n<tool_call>\n<function=f>\n<parameter=s>\na \"b\"\n"
        "</parameter>\n<parameter=n>\n5\n</parameter>\n</function>\n</tool_call>",
        "\x04<tool_call>\n<function=g>\n<parameter=o>\n{\"a\": [1, null]}\n</parameter>\n"
        "</function>\n</tool_call>\n<tool_call>\n<function=f>\n</function>\n</tool_call>",
        "\x09A `</think>` tag.</think>```\n<tool_call>\n```\nSTOP more",
        "\x02{\"a\": \"<tool_call>\"}"};
  }

  void feed(std::string_view input) override {
    if (input.empty()) return;
    const auto has = [&](int bit) { return (input[0] >> bit & 1) != 0; };
    ReplyFormat format{.thinking = has(0), .json = has(1), .undeclared_tools = has(2)};
    if (has(3)) format.stops = {"STOP", "\n\n\n"};
    format.tools = {tool_with(R"({"properties":{"s":{"type":"string"},"n":{"type":"integer"},)"
                              R"("o":{"type":["object","boolean","string"]}}})",
                              false)};

    const std::vector<Delta> whole = parse(input.substr(1), input.size(), format);
    require(whole == parse(input.substr(1), 1, format), "cuts do not matter");
    for (const auto& [kind, text] : whole) {
      require(Json::parse(dump_json(text)) == text, "every part is UTF-8");
      if (kind == Delta::Kind::kArguments)
        require(Json::accept(text), "arguments are JSON: " + text);
    }
  }

 private:
  static std::vector<Delta> parse(std::string_view text, size_t piece, const ReplyFormat& format) {
    ReplyParser parser(format);
    std::vector<Delta> joined;
    const auto add = [&](const std::vector<Delta>& deltas) {
      for (const Delta& delta : deltas) {
        const bool goes_on =
            !joined.empty() && joined.back().kind == delta.kind && delta.kind != Delta::Kind::kCall;
        if (!goes_on) joined.push_back({delta.kind, ""});
        joined.back().text += delta.text;
      }
    };
    for (size_t at = 0; at < text.size(); at += piece) add(parser.push(text.substr(at, piece)));
    add(parser.finish());
    return joined;
  }
};

}  // namespace

std::unique_ptr<Target> chat_template() { return std::make_unique<JinjaTarget>(); }
std::unique_ptr<Target> schema() { return std::make_unique<SchemaTarget>(); }
std::unique_ptr<Target> reply() { return std::make_unique<ReplyTarget>(); }

}  // namespace lode::fuzz
