// A conversation, whichever protocol it arrived in.
#pragma once

#include <cstdint>
#include <memory>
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

struct ImageFile {
  std::string name{};  ///< For errors: a path, or a field of a request
  std::shared_ptr<const std::string> bytes{};
  size_t offset = 0;  ///< The bytes of its message's content that come before it
};

struct Message {
  Role role = Role::kUser;
  std::string content{};
  std::string reasoning{};  ///< The thinking behind an assistant's message
  std::vector<ToolCall> tool_calls{};
  std::vector<ImageFile> images{};  ///< Of a user or a tool, in order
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

  /// Of all messages, in order.
  std::vector<ImageFile> images() const;
};

}  // namespace lode
