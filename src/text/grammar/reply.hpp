// The grammar of a whole reply: its thinking, and then an answer or tool calls.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/chat.hpp"

namespace lode::grammar {

class Grammar;

struct AnswerSchema {
  std::string name;  ///< For errors
  std::string json;
};

struct ReplyRules {
  bool thinking = false;                 ///< Prompt::thinking
  std::optional<AnswerSchema> schema{};  ///< The answer is JSON, and never comes with calls
  std::vector<Tool> tools{};             ///< What may be called
  bool must_call = false;                ///< There are only calls
  bool one_call = false;
};

/// A reply may also end while it is thinking; whoever goes on with it writes `</think>`. Throws an
/// InputError for a schema that cannot be enforced, passes a limit or allows nothing.
std::shared_ptr<const Grammar> compile(const ReplyRules& rules);

}  // namespace lode::grammar
