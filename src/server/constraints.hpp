// The fields that hold a reply to a form, as each protocol spells them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/field.hpp"
#include "text/chat.hpp"
#include "text/grammar/reply.hpp"

namespace lode {

struct ToolChoice {
  /// Those that may be called. The rest stay in the prompt, which keeps its cached prefix.
  std::vector<Tool> tools;
  bool none = false;
  bool narrowed = false;  ///< The request lists the tools
  bool must_call = false;
  bool one_call = false;
};

/// Reads `tool_choice` and `parallel_tool_calls`.
ToolChoice read_tool_choice(const Field& body, std::vector<Tool> offered);

/// `format` is a `response_format`, a `text.format` or an `output_config.format`. Nothing for text.
std::optional<grammar::AnswerSchema> read_format(const Field& format);

}  // namespace lode
