// The types of a tool's parameters. A model writes strings bare, so only they tell 1 from "1".
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "text/chat.hpp"

namespace lode {

class ToolSchema {
 public:
  /// Of a tool about which nothing is known.
  ToolSchema() = default;
  explicit ToolSchema(const Tool& tool);

  bool declares(std::string_view parameter) const { return types_.contains(parameter); }

  /// Whether every value of `parameter` is a string, which can be passed on before it has ended.
  bool is_string(std::string_view parameter) const;

  /// The JSON of a value as the model wrote it. What fits none of the parameter's types is kept as
  /// well as may be, for the tool to complain about.
  std::string to_json(std::string_view parameter, std::string_view value) const;

 private:
  uint8_t types_of(std::string_view parameter) const;

  std::map<std::string, uint8_t, std::less<>> types_;  ///< A bit for each type; 0 allows any
};

}  // namespace lode
