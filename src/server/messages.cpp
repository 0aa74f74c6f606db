// Anthropic's Messages.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/engine.hpp"
#include "engine/image_reader.hpp"
#include "server/chat_fields.hpp"
#include "server/generation.hpp"
#include "text/tokenizer.hpp"

namespace lode {
namespace {

/// Claude Code's first system block differs from request to request, and says nothing to a model.
std::string read_system(const Field& system) {
  std::string joined;
  const auto read_block = [&](const Field& block) {
    std::string text = read_text_part(block).value_or("");
    if (text.starts_with("x-anthropic-billing-header:")) {
      text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
    }
    append_part(joined, text);
  };
  if (system.is_text()) {
    read_block(system);
  } else {
    std::ranges::for_each(system.items(), read_block);
  }
  return joined;
}

class ConversationReader {
 public:
  Conversation read(const Exchange& exchange) && {
    const Field& body = exchange.body;
    const Field format = body["output_config"]["format"];
    conversation_.schema = read_format(format ? format : body["output_format"]);
    body["mcp_servers"].forbid("[]");
    body["logprobs"].forbid("false");
    body["top_logprobs"].forbid("0");

    for (const Field& tool : body["tools"].items()) {
      read_tool(tool);
      check_tool_count(body["tools"], chat_.tools.size() + deferred_.size());
    }
    exchange.tool_order.restore(chat_.tools);
    for (const auto& [name, tool] : deferred_) conversation_.deferred_tools.push_back(tool);

    if (std::string system = read_system(body["system"]); !system.empty()) {
      chat_.messages.push_back({.role = Role::kSystem, .content = std::move(system)});
    }
    const std::vector<Field> messages = body["messages"].items();
    if (messages.empty()) body["messages"].mismatch("at least one message");
    for (const Field& message : messages) read_message(message, exchange.options);

    if (const Field budget = body["thinking"]["budget_tokens"]) {
      const int64_t tokens = budget.integer(0);
      chat_.effort = tokens < 2048 ? Effort::kLow : tokens < 8192 ? Effort::kMedium : Effort::kHigh;
    }
    read_template_options(body, chat_);
    if (conversation_.ends_with_answer()) conversation_.continue_last_message();
    return std::move(conversation_);
  }

 private:
  /// Tools that Anthropic runs or defines have no schema, and are skipped.
  void read_tool(const Field& field) {
    if (!field["input_schema"] && field["type"].text_or("custom") != "custom") return;
    Tool tool = make_tool(field["name"].text(), field, field["input_schema"]);
    if (field["defer_loading"].flag_or(false)) {
      deferred_[field["name"].text()] = std::move(tool);
    } else {
      chat_.tools.push_back(std::move(tool));
    }
  }

  /// A user's tool results become messages of their own, ahead of the text.
  void read_message(const Field& field, const ServerOptions& options) {
    Message message{.role = read_role(field["role"])};
    if (message.role == Role::kSystem) message.role = Role::kUser;
    const size_t before = chat_.messages.size();
    for (const Field& block : blocks_of(field["content"])) {
      const std::string type = type_of(block);
      if (type == "thinking") {
        const std::string text = block["thinking"].text_or("");
        append_part(message.reasoning, text.empty() ? carried_thinking(block["signature"]) : text);
      } else if (type == "tool_use") {
        message.tool_calls.push_back({.id = block["id"].text_or(""),
                                      .name = block["name"].text(),
                                      .arguments = read_arguments(block["input"])});
      } else if (type == "tool_result") {
        Message result{.role = Role::kTool};
        for (const Field& part : blocks_of(block["content"])) append(result, part, options);
        chat_.messages.push_back(std::move(result));
      } else {
        append(message, block, options);
      }
    }
    const bool only_results =
        chat_.messages.size() > before && message.content.empty() && message.images.empty();
    if (!only_results) chat_.messages.push_back(std::move(message));
  }

  static std::vector<Field> blocks_of(const Field& content) {
    return content.is_text() ? std::vector{content} : content.items();
  }

  static std::string type_of(const Field& block) {
    return block.is_text() ? "text" : block["type"].text_or("text");
  }

  /// A deferred tool is defined where it is first loaded, which leaves the prompt before that the
  /// same.
  void append(Message& message, const Field& block, const ServerOptions& options) {
    if (type_of(block) != "tool_reference") return append_content_part(message, block, options);
    const std::string name = block["tool_name"].text();
    const auto tool = deferred_.extract(name);
    append_part(message.content, tool ? tool.mapped().definition : name);
  }

  Conversation conversation_;
  Chat& chat_ = conversation_.chat;
  std::map<std::string, Tool> deferred_;  ///< That have yet to be loaded
};

const char* stop_reason(Ending ending) {
  if (ending == Ending::kToolCalls) return "tool_use";
  if (ending == Ending::kStopString) return "stop_sequence";
  return ending == Ending::kLimit ? "max_tokens" : "end_turn";
}

Json outcome(const Reply& reply) {
  return {
      {"stop_reason", reply.ending == Ending::kOpen ? Json() : Json(stop_reason(reply.ending))},
      {"stop_sequence", reply.ending == Ending::kStopString ? Json(reply.stop_string) : Json()}};
}

Json usage(const Reply& reply) {
  return {{"input_tokens", reply.prompt_tokens - reply.timings.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", reply.timings.cached_tokens},
          {"output_tokens", reply.output_tokens}};
}

/// The input of a call that has only begun, or that was cut off, is empty.
Json input_of(const Part& call) {
  try {
    return parse_json(call.text, "a call's input");
  } catch (const InputError&) {
    return Json::object();
  }
}

class MessageWriter : public ReplyWriter {
 public:
  explicit MessageWriter(const Field& body)
      : omit_thinking_(body["thinking"]["display"].is("omitted")) {}

  Json whole(const Reply& reply) const override {
    Json content = Json::array();
    for (const Part& part : reply.parts) content.push_back(block(part));
    Json message = {{"id", "msg_" + reply.id},
                    {"type", "message"},
                    {"role", "assistant"},
                    {"model", reply.model},
                    {"content", std::move(content)}};
    message.update(outcome(reply));
    message["usage"] = usage(reply);
    if (reply.ending != Ending::kOpen) add_extras(message, reply);
    return message;
  }

  std::string heartbeat(const Reply& /*reply*/) const override {
    return named_event({{"type", "ping"}});
  }

  std::string begin(const Reply& reply) override {
    return named_event({{"type", "message_start"}, {"message", whole(reply)}});
  }

  std::string begin_part(const Reply& reply) override {
    return block_event(reply, "start", {{"content_block", block(reply.parts.back())}});
  }

  std::string add_text(const Reply& reply, const std::string& text) override {
    const Part::Kind kind = reply.parts.back().kind;
    if (kind == Part::Kind::kAnswer) return delta(reply, "text_delta", "text", text);
    if (kind == Part::Kind::kCall) return delta(reply, "input_json_delta", "partial_json", text);
    return omit_thinking_ ? "" : delta(reply, "thinking_delta", "thinking", text);
  }

  std::string end_part(const Reply& reply) override {
    const Part& part = reply.parts.back();
    const bool signs = part.kind == Part::Kind::kThinking;
    return (signs ? delta(reply, "signature_delta", "signature", signature(part)) : "") +
           block_event(reply, "stop", Json::object());
  }

  std::string end(const Reply& reply) override {
    Json last = {{"type", "message_delta"}, {"delta", outcome(reply)}, {"usage", usage(reply)}};
    add_extras(last, reply);
    return named_event(last) + named_event({{"type", "message_stop"}});
  }

  std::string fail(const Reply& /*reply*/, const HttpError& error) override {
    return named_event(error.to_json());
  }

 private:
  std::string signature(const Part& thinking) const {
    return carry_thinking(omit_thinking_ ? thinking.text : "");
  }

  Json block(const Part& part) const {
    if (part.kind == Part::Kind::kAnswer) return {{"type", "text"}, {"text", part.text}};
    if (part.kind == Part::Kind::kThinking) {
      return {{"type", "thinking"},
              {"thinking", omit_thinking_ ? "" : part.text},
              {"signature", part.text.empty() ? "" : signature(part)}};
    }
    return {{"type", "tool_use"},
            {"id", "toolu_" + part.id},
            {"name", part.name},
            {"input", input_of(part)}};
  }

  static std::string block_event(const Reply& reply, const std::string& stage,
                                 const Json& members) {
    Json event = {{"type", "content_block_" + stage}, {"index", reply.parts.size() - 1}};
    event.update(members);
    return named_event(event);
  }

  static std::string delta(const Reply& reply, const char* type, const char* key,
                           const std::string& text) {
    return block_event(reply, "delta", {{"delta", {{"type", type}, {key, text}}}});
  }

  bool omit_thinking_;
};

}  // namespace

void post_messages(const Exchange& exchange) {
  const Field& body = exchange.body;
  Query query = make_query(exchange.engine, body, ConversationReader().read(exchange));
  if (const Field budget = body["thinking"]["budget_tokens"]; budget && query.format.thinking) {
    query.thinking_budget = std::min<int>(query.thinking_budget, budget.integer(0));
  }
  MessageWriter writer(body);
  answer(exchange, std::move(query), writer);
}

void post_count_tokens(const Exchange& exchange) {
  const Engine& engine = exchange.engine;
  const Conversation conversation = ConversationReader().read(exchange);
  const size_t text = encode_text(engine, render_prompt(engine, conversation).text).size();
  exchange.send(
      {{"input_tokens", text + engine.images().added_tokens(conversation.chat.images())}});
}

}  // namespace lode
