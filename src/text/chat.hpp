// A conversation, whichever protocol it arrived in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lode {

enum class Role : uint8_t { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string id{};
  std::string name{};
  std::string arguments{};  ///< A JSON object
};

struct Message {
  Role role = Role::kUser;
  std::string content{};
  std::string reasoning{};  ///< The thinking behind an assistant's message
  std::vector<ToolCall> tool_calls{};
};

struct Tool {
  std::string name{};
  std::string definition{};  ///< JSON: {"type": "function", "function": {"name": ..., ...}}
  bool strict = false;       ///< Its calls must satisfy its schema
};

enum class Effort : uint8_t { kOff, kLow, kMedium, kHigh };

struct Chat {
  std::vector<Message> messages{};
  std::vector<Tool> tools{};
  std::optional<Effort> effort{};  ///< How hard to think; without it, the template's default
  std::string variables{};         ///< Empty, or a JSON object of more variables for the template
};

}  // namespace lode
