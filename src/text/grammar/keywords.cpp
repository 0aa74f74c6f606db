#include "text/grammar/keywords.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "text/grammar/schema.hpp"

namespace lode::grammar {
namespace {

using Holds = Keyword::Holds;

constexpr uint8_t kNumber = Form::kInteger | Form::kFraction;

bool is_schema(const Json& value) { return value.is_object() || value.is_boolean(); }

constexpr Keyword kAnything{"anything", [](const Json&) { return true; }};
constexpr Keyword kText{"a string", [](const Json& value) { return value.is_string(); }};
constexpr Keyword kFlag{"true or false", [](const Json& value) { return value.is_boolean(); }};
constexpr Keyword kList{"a list", [](const Json& value) { return value.is_array(); }};
constexpr Keyword kBound{"a number", [](const Json& value) { return value.is_number(); }};
constexpr Keyword kCount{"an integer that is not negative", [](const Json& value) {
                           return type_of(value) == Form::kInteger && value.get<double>() >= 0;
                         }};
constexpr Keyword kTypes{"the name of a JSON type, or a list of them", [](const Json& value) {
                           return !value.is_object() && !value.empty() &&
                                  std::all_of(value.begin(), value.end(), named_types);
                         }};
constexpr Keyword kNames{"a list of strings", [](const Json& value) {
                           return value.is_array() &&
                                  std::all_of(value.begin(), value.end(), kText.fits);
                         }};
constexpr Keyword kSchema{"a schema", is_schema, Holds::kSchemas};
constexpr Keyword kSchemas{"a list of schemas", kList.fits, Holds::kSchemas};
constexpr Keyword kItems{"a schema or a list of them",
                         [](const Json& value) { return is_schema(value) || value.is_array(); },
                         Holds::kSchemas};
constexpr Keyword kNamedSchemas{"an object of schemas",
                                [](const Json& value) { return value.is_object(); },
                                Holds::kNamedSchemas};

// Generators write these two in forms that ask for nothing.
constexpr Keyword kNotUnique{"false, as Lode cannot keep items apart",
                             [](const Json& value) { return value == false; }};
constexpr Keyword kAnyName{R"({"type":"string"}, as Lode cannot restrict names)",
                           [](const Json& value) { return value == Json{{"type", "string"}}; }};

constexpr Keyword on(uint8_t types, Keyword keyword) {
  keyword.restricts = types;
  return keyword;
}

}  // namespace

std::optional<Keyword> find_keyword(std::string_view name) {
  static const std::map<std::string_view, Keyword> keywords = {
      {"$ref", kText},
      {"$defs", kNamedSchemas},
      {"definitions", kNamedSchemas},
      {"allOf", kSchemas},
      {"anyOf", kSchemas},
      {"oneOf", kSchemas},
      {"type", kTypes},
      {"nullable", kFlag},
      {"enum", kList},
      {"const", kAnything},

      {"minimum", on(kNumber, kBound)},
      {"maximum", on(kNumber, kBound)},
      {"exclusiveMinimum", on(kNumber, kBound)},
      {"exclusiveMaximum", on(kNumber, kBound)},
      {"minLength", on(Form::kString, kCount)},
      {"maxLength", on(Form::kString, kCount)},
      {"pattern", on(Form::kString, kText)},
      {"format", on(Form::kString, kText)},
      {"items", on(Form::kArray, kItems)},
      {"prefixItems", on(Form::kArray, kSchemas)},
      {"additionalItems", on(Form::kArray, kSchema)},
      {"minItems", on(Form::kArray, kCount)},
      {"maxItems", on(Form::kArray, kCount)},
      {"uniqueItems", kNotUnique},
      {"properties", on(Form::kObject, kNamedSchemas)},
      {"required", on(Form::kObject, kNames)},
      {"additionalProperties", on(Form::kObject, kSchema)},
      {"propertyNames", kAnyName},
  };
  for (const std::string_view annotation :
       {"$schema", "$id", "$comment", "title", "description", "default", "example", "examples",
        "deprecated", "readOnly", "writeOnly", "discriminator", "contentEncoding",
        "contentMediaType"}) {
    if (name == annotation) return kAnything;
  }
  if (name.starts_with("x-")) return kAnything;
  const auto found = keywords.find(name);
  return found == keywords.end() ? std::nullopt : std::optional(found->second);
}

uint8_t named_types(const Json& name) {
  static const std::map<std::string_view, uint8_t> types = {
      {"null", Form::kNull},     {"boolean", Form::kBoolean}, {"integer", Form::kInteger},
      {"number", kNumber},       {"string", Form::kString},   {"array", Form::kArray},
      {"object", Form::kObject},
  };
  if (!name.is_string()) return 0;
  const auto found = types.find(name.get_ref<const std::string&>());
  return found == types.end() ? 0 : found->second;
}

uint8_t type_of(const Json& value) {
  if (!value.is_number()) return named_types(value.type_name());
  const auto number = value.get<double>();
  return number == std::floor(number) ? Form::kInteger : Form::kFraction;
}

}  // namespace lode::grammar
