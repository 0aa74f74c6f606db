// The one kind of request that every protocol is turned into.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.hpp"
#include "server/constraints.hpp"
#include "server/field.hpp"
#include "text/chat.hpp"
#include "text/chat_template.hpp"
#include "text/reply_parser.hpp"

namespace lode {

class Engine;

/// For `id_slot`, which is Request::label.
inline constexpr int kLastSlot = 255;

struct Query {
  Request request;  ///< `max_tokens` is positive, and fits the context
  ReplyFormat format;
  int thinking_budget = std::numeric_limits<int>::max();  ///< In tokens
  bool one_call = false;  ///< The reply ends where a second tool call would begin
  bool stream = false;
  bool report_progress = false;
};

/// A chat, and how its next message is to begin.
struct Conversation {
  Chat chat;
  std::optional<std::string> answer_start;
  std::vector<Tool> deferred_tools;             ///< Not at the top of the prompt, but may be called
  std::optional<grammar::AnswerSchema> schema;  ///< From a field other than `response_format`

  /// Whether the last message is an assistant's, and has no calls.
  bool ends_with_answer() const;
  /// Makes such a message the start of the answer.
  void continue_last_message();
};

Prompt render_prompt(const Engine& engine, const Conversation& conversation);

/// Refuses a text that is far too long for the context without encoding all of it.
std::vector<Token> encode_prompt(const Engine& engine, const MarkedText& text);
/// For a text that the model will not read. Refuses one of over a million tokens in the same way.
std::vector<Token> encode_text(const Engine& engine, const MarkedText& text);

// These read the sampling, limits and stops of `body`, and refuse the fields that Lode would have
// to ignore. A prompt that does not fit is the 400 that makes agents compact their history.
Query make_query(const Engine& engine, const Field& body, const Conversation& conversation);
Query make_raw_query(const Engine& engine, const Field& body, std::vector<Token> prompt);

std::vector<Token> read_tokens(const Engine& engine, const Field& list);

/// For Request::alternatives. A `count` above 0 asks for odds even where they are not `wanted`.
std::optional<int> read_alternatives(const Field& count, bool wanted);

}  // namespace lode
