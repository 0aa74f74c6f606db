#include "text/tool_schema.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/json.hpp"
#include "text/lookahead.hpp"

namespace lode {
namespace {

uint8_t type_bit(std::string_view name) {
  constexpr std::array<std::string_view, 6> kNames = {"string", "number", "boolean",
                                                      "null",   "array",  "object"};
  const auto* found = std::ranges::find(kNames, name == "integer" ? "number" : name);
  return found == kNames.end() ? 0 : 1 << (found - kNames.begin());
}

/// Null if there is none.
const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

/// With references, a schema can be far more work than it is long. Parameters that are left when so
/// many steps are spent have no type.
constexpr size_t kMostSteps = 4'000'000;

/// `schema`, and every schema that it refers to or combines.
std::vector<const Json*> alternatives(const Json& schema, const Json& root, size_t& steps) {
  constexpr size_t kMost = 256;
  constexpr size_t kReferenceSteps = 32;
  std::vector<const Json*> found{&schema};
  const auto add = [&](const Json& other) {
    ++steps;
    if (found.size() < kMost && !std::ranges::contains(found, &other)) found.push_back(&other);
  };
  // NOLINTNEXTLINE(modernize-loop-convert): the vector grows.
  for (size_t i = 0; i < found.size(); ++i) {
    const Json& current = *found[i];
    steps += current.size();
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& other : member(current, key)) add(other);
    }
    const auto* reference = member(current, "$ref").get_ptr<const std::string*>();
    if (!reference || !reference->starts_with('#')) continue;
    steps += kReferenceSteps + reference->size();
    try {
      add(root.at(Json::json_pointer(reference->substr(1))));
    } catch (const Json::exception&) {
      continue;  // A reference that leads nowhere says nothing about the type
    }
  }
  return found;
}

uint8_t allowed_types(const Json& schema, const Json& root, size_t& steps) {
  uint8_t types = 0;
  for (const Json* option : alternatives(schema, root, steps)) {
    steps += member(*option, "type").size() + member(*option, "enum").size();
    for (const Json& name : member(*option, "type")) {
      if (name.is_string()) types |= type_bit(name.get_ref<const std::string&>());
    }
    for (const Json& value : member(*option, "enum")) types |= type_bit(value.type_name());
    if (option->contains("const")) types |= type_bit(option->at("const").type_name());
  }
  return types;
}

/// Reads Python's three constants too, which one of the templates teaches the model.
std::optional<Json> read_value(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
  if (text == "True" || text == "False") return Json(text == "True");
  try {
    return parse_json(text == "None" ? "null" : text, "a value");
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

ToolSchema::ToolSchema(const Tool& tool) {
  const Json definition = parse_json(tool.definition, "a tool's definition");
  const Json& root = member(member(definition, "function"), "parameters");
  size_t steps = 0;
  for (const Json* option : alternatives(root, root, steps)) {
    for (const auto& property : member(*option, "properties").items()) {
      if (steps > kMostSteps) return;
      types_[property.key()] |= allowed_types(property.value(), root, steps);
    }
  }
}

uint8_t ToolSchema::types_of(std::string_view parameter) const {
  const auto found = types_.find(parameter);
  return found == types_.end() ? 0 : found->second;
}

bool ToolSchema::is_string(std::string_view parameter) const {
  return types_of(parameter) == type_bit("string");
}

std::string ToolSchema::to_json(std::string_view parameter, std::string_view value) const {
  if (const std::optional<Json> json = read_value(value)) {
    const uint8_t types = types_of(parameter);
    const bool fits = types == 0 || (types & type_bit(json->type_name())) != 0;
    const bool may_be_string = types == 0 || (types & type_bit("string")) != 0;
    if (!may_be_string || (fits && !json->is_string())) return dump_json(*json);
  }
  return '"' + escape_json(value) + '"';
}

}  // namespace lode
