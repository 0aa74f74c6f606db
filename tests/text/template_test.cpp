#include "text/jinja/template.hpp"

#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.hpp"
#include "support/folders.hpp"
#include "text/chat_template.hpp"
#include "text/tokenizer.hpp"

namespace lode {
namespace {

using jinja::Template;
using jinja::Value;
using testing::HasSubstr;
using testing::ThrowsMessage;

Json load_cases() { return Json::parse(std::ifstream(test::data_folder() / "jinja_cases.json")); }

jinja::Variables variables_of(const Json& object) {
  jinja::Variables variables;
  for (const auto& item : object.items()) variables[item.key()] = Value::foreign(item.value());
  return variables;
}

/// With brackets round each foreign range.
std::string show(const MarkedText& text) {
  std::string shown = text.str();
  for (size_t i = text.foreign_ranges().size(); i-- > 0;) {
    const MarkedText::Range range = text.foreign_ranges()[i];
    shown.insert(range.end, "»").insert(range.begin, "«");
  }
  return shown;
}

std::string repeat(std::string_view text, size_t count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

TEST(Jinja, RendersWhatJinja2Does) {
  const Json file = load_cases();
  const jinja::Variables variables = variables_of(file["variables"]);
  for (const Json& one : file["cases"]) {
    const std::string source = one[0];
    SCOPED_TRACE(source);
    if (one[1].is_null()) {
      EXPECT_THROW(Template(source).render(variables), InputError);
    } else {
      EXPECT_NO_THROW(
          EXPECT_EQ(Template(source).render(variables).str(), one[1].get<std::string>()));
    }
  }
}

TEST(Jinja, RendersOrRefusesADamagedTemplate) {
  const Json file = load_cases();
  const jinja::Variables variables = variables_of(file["variables"]);
  std::mt19937 random(1);
  const auto draw = [&] {
    return file["cases"][random() % file["cases"].size()][0].get<std::string>();
  };
  int rendered = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string source = draw();
    const std::string donor = draw();
    const std::string graft = donor.substr(random() % donor.size(), random() % 8);
    source.replace(random() % source.size(), random() % 8, graft);
    try {
      Template(source).render(variables);
      ++rendered;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::StartsWith("line ")) << source;
    }
  }
  EXPECT_GT(rendered, 1000);
}

TEST(Jinja, CarriesForeignRanges) {
  const auto render = [](const std::string& expression) {
    const Json input = {{"s", " a<b> "}, {"d", {{"k", "v"}}}};
    return show(Template("{{ " + expression + " }}").render(variables_of(input)));
  };
  EXPECT_EQ(render("('<x>' + s ~ s)|trim"), "<x>« a<b>  a<b>»");
  EXPECT_EQ(render("('x' ~ s ~ 'y').split('<')[1][1:]"), "«> »y");
  EXPECT_EQ(render("s.replace('<', '[')"), "« a»[«b> »");
  EXPECT_EQ(render("s[::-1]|upper"), "« >B<A »");
  EXPECT_EQ(render("[d, 'own']|tojson"), R"([{«"k"»: «"v"»}, "own"])");
  EXPECT_EQ(render("[d|list, s * 2]"), "[[«'k'»], «' a<b>  a<b> '»]");
}

TEST(Jinja, StopsATemplateThatAsksTooMuch) {
  const auto grow = [](const std::string& step) {
    return "{% set n = namespace(v='x') %}{% for i in range(999) %}{% set n.v = " + step +
           " %}{% endfor %}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {repeat("{% for i in range(9999) %}", 3) + repeat("{% endfor %}", 3), "more work"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels of calls"},
      {"{{ " + repeat("(", 9999) + "}}", "levels"},
      {"{{ 1" + repeat("+1", 9999) + " }}", "levels"},
      {"{{ " + repeat("not ", 9999) + "}}", "levels"},
      {repeat("{% if 1 %}", 9999), "levels"},
      {grow("[n.v]"), "levels deep"},
      {grow("[n.v, n.v]"), "MiB"},
      {"{{ 'x' * 999999999999 }}", "MiB"},
      {"{{ [1]|tojson(indent=999999999999) }}", "MiB"},
      {"{{ 9223372036854775807 + 1 }}", "64 bits"},
      {"\n\n{{ raise_exception('Not ' ~ 1) }}", "line 3: Not 1"},
  };
  for (const auto& one : cases) {
    EXPECT_THAT([&] { Template(one.first).render({}); },
                ThrowsMessage<InputError>(HasSubstr(one.second)))
        << one.first.substr(0, 80);
  }
}

Prompt render_chat(std::string source, const Chat& chat) {
  const Tokenizer tokenizer(Vocabulary{"qwen35", {"<end>"}, {TokenKind::kControl}, {}, {}, 0});
  return ChatTemplate(std::move(source), tokenizer).render(chat);
}

TEST(ChatTemplate, PutsTurnsInAnOrderThatTemplatesTake) {
  const Chat chat{.messages = {{Role::kSystem, "a"},
                               {Role::kSystem, "b"},
                               {Role::kUser, "c"},
                               {Role::kAssistant, " \n", "only thinking"},
                               {Role::kSystem, "late"},
                               {Role::kAssistant, "", "", {{"1", "f", R"({"x": 1})"}}},
                               {Role::kTool, "d"}}};
  const Prompt prompt = render_chat(
      "{% for m in messages %}{{ m.role }}:{{ m.content }}{% for c in m.tool_calls %}"
      "{{ c.function.name }}{{ c.function.arguments.x }}{% endfor %}{{ eos_token }}{% endfor %}",
      chat);
  EXPECT_EQ(show(prompt.text),
            "system:«a\n\nb»<end>user:«c»<end>user:«late»<end>assistant:«f»1<end>tool:«d»<end>");
}

TEST(ChatTemplate, TellsWhetherTheReplyStartsInItsThinking) {
  const std::string source =
      "{{ messages[0].content }}{{ reasoning_effort }}{{ '<think>\n' if enable_thinking }}";
  Chat chat{.messages = {{Role::kUser, "<think>"}}};
  EXPECT_FALSE(render_chat(source, chat).thinking);
  chat.effort = Effort::kHigh;
  EXPECT_TRUE(render_chat(source, chat).thinking);
  EXPECT_EQ(render_chat(source, chat).text.str(), "<think>xhigh<think>\n");
}

}  // namespace
}  // namespace lode
