#include "server/constraints.hpp"

#include <algorithm>
#include <set>

namespace lode {
namespace {

/// Chat Completions puts the details of an object one level down, under the name of its type.
Field details(const Field& typed) {
  const Field nested = typed[typed["type"].text()];
  return nested ? nested : typed;
}

void narrow(ToolChoice& choice, const std::vector<Field>& references) {
  std::set<std::string_view> offered;
  for (const Tool& tool : choice.tools) offered.insert(tool.name);
  std::set<std::string> names;
  for (const Field& reference : references) {
    const Field name = details(reference)["name"];
    const Field space = reference["namespace"];
    const std::string whole = space ? space.text() + '.' + name.text() : name.text();
    if (!offered.contains(whole)) name.mismatch("the name of one of the tools");
    names.insert(whole);
  }
  std::erase_if(choice.tools, [&](const Tool& tool) { return !names.contains(tool.name); });
  choice.narrowed = true;
}

}  // namespace

ToolChoice read_tool_choice(const Field& body, std::vector<Tool> offered) {
  ToolChoice choice{.tools = std::move(offered),
                    .one_call = !body["parallel_tool_calls"].flag_or(true)};
  const Field field = body["tool_choice"];
  if (!field) return choice;
  const Field type = field.is_object() ? field["type"] : field;
  if (field.is_object()) choice.one_call |= field["disable_parallel_tool_use"].flag_or(false);

  if (type.is("none")) {
    choice.tools.clear();
    choice.none = true;
  } else if (type.is("required") || type.is("any")) {
    choice.must_call = true;
  } else if (field.is_object() && (type.is("function") || type.is("custom") || type.is("tool"))) {
    narrow(choice, {field});
    choice.must_call = choice.one_call = true;
  } else if (field.is_object() && type.is("allowed_tools")) {
    const Field mode = details(field)["mode"];
    if (!mode.is("auto") && !mode.is("required")) mode.mismatch("auto or required");
    narrow(choice, details(field)["tools"].items());
    choice.must_call = mode.is("required");
  } else if (!type.is("auto")) {
    type.mismatch("auto, none, required, any, allowed_tools or one of the request's own tools");
  }
  if (choice.must_call && choice.tools.empty()) field.mismatch("auto, as there is no tool to call");
  return choice;
}

std::optional<grammar::AnswerSchema> read_format(const Field& format) {
  if (!format) return std::nullopt;
  const Field type = format["type"];
  if (type.is("text")) return std::nullopt;
  if (!type.is("json_object") && !type.is("json_schema")) {
    type.mismatch("text, json_object or json_schema");
  }
  const Field schema = details(format)["schema"];
  if (!schema && type.is("json_object")) return {{format.path(), R"({"type":"object"})"}};
  return {{schema.path(), dump_json(schema.object())}};
}

}  // namespace lode
