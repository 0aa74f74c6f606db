// Validates a value the plain way, keyword by keyword, sharing nothing with the grammars.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "text/json.hpp"

namespace lode::test {

/// Patterns are read as POSIX's, so a test keeps to what both dialects share.
class SchemaJudge {
 public:
  explicit SchemaJudge(const std::string& schema) : root_(Json::parse(schema)) {}

  bool allows(const Json& value) const { return allows(root_, value); }

 private:
  bool allows(const Json& schema, const Json& value) const {
    if (schema.is_boolean()) return schema.get<bool>();
    for (const auto& entry : schema.items()) {
      if (!holds(schema, entry.key(), entry.value(), value)) return false;
    }
    return true;
  }

  bool holds(const Json& schema, const std::string& keyword, const Json& rule,
             const Json& value) const {
    const auto fitting = [&] {
      return std::count_if(rule.begin(), rule.end(),
                           [&](const Json& part) { return allows(part, value); });
    };
    if (keyword == "$ref") {
      return allows(root_.at(Json::json_pointer(rule.get<std::string>().substr(1))), value);
    }
    if (keyword == "allOf") return fitting() == std::ssize(rule);
    if (keyword == "anyOf") return fitting() > 0;
    if (keyword == "oneOf") return fitting() == 1;
    if (keyword == "const") return value == rule;
    if (keyword == "enum") return std::count(rule.begin(), rule.end(), value) > 0;
    if (keyword == "type") {
      return (value.is_null() && schema.value("nullable", false)) ||
             std::any_of(rule.begin(), rule.end(), [&](const Json& name) {
               return name == value.type_name() || (name == "integer" && value.is_number() &&
                                                    std::fmod(value.get<double>(), 1) == 0);
             });
    }
    if (value.is_number()) return number_holds(keyword, rule, value.get<long double>());
    if (value.is_string()) return string_holds(keyword, rule, value.get<std::string>());
    if (value.is_array()) return array_holds(schema, keyword, rule, value);
    return !value.is_object() || object_holds(schema, keyword, rule, value);
  }

  static bool number_holds(const std::string& keyword, const Json& rule, long double number) {
    if (keyword == "minimum") return number >= rule.get<long double>();
    if (keyword == "maximum") return number <= rule.get<long double>();
    if (keyword == "exclusiveMinimum") return number > rule.get<long double>();
    return keyword != "exclusiveMaximum" || number < rule.get<long double>();
  }

  static bool string_holds(const std::string& keyword, const Json& rule, const std::string& text) {
    const auto length = std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
    if (keyword == "minLength") return length >= rule.get<int>();
    if (keyword == "maxLength") return length <= rule.get<int>();
    if (keyword != "pattern") return true;
    std::string terminated = text;
    std::ranges::replace(terminated, '\0', '\1');
    return testing::Value(terminated, testing::ContainsRegex(rule.get<std::string>()));
  }

  bool array_holds(const Json& schema, const std::string& keyword, const Json& rule,
                   const Json& array) const {
    if (keyword == "minItems") return array.size() >= rule.get<size_t>();
    if (keyword == "maxItems") return array.size() <= rule.get<size_t>();
    const size_t first = schema.value("prefixItems", Json::array()).size();
    for (size_t i = 0; i < array.size(); ++i) {
      if (keyword == "prefixItems" && i < first && !allows(rule[i], array[i])) return false;
      if (keyword == "items" && i >= first && !allows(rule, array[i])) return false;
    }
    return true;
  }

  bool object_holds(const Json& schema, const std::string& keyword, const Json& rule,
                    const Json& object) const {
    if (keyword == "required") {
      return std::all_of(rule.begin(), rule.end(), [&](const Json& name) {
        return object.contains(name.get<std::string>());
      });
    }
    for (const auto& entry : object.items()) {
      const bool declared =
          schema.contains("properties") && schema["properties"].contains(entry.key());
      if (keyword == "properties" && declared && !allows(rule[entry.key()], entry.value())) {
        return false;
      }
      if (keyword == "additionalProperties" && !declared && !allows(rule, entry.value())) {
        return false;
      }
    }
    return true;
  }

  Json root_;
};

}  // namespace lode::test
