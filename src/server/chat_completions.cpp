// OpenAI's Chat Completions.
#include <nlohmann/json.hpp>

#include "engine/engine.hpp"
#include "server/chat_fields.hpp"
#include "server/choice_writer.hpp"
#include "server/generation.hpp"
#include "text/tokenizer.hpp"

namespace lode {
namespace {

Message read_message(const Field& field, const ServerOptions& options) {
  Message message{.role = read_role(field["role"])};
  append_content(message, field["content"], options);
  if (message.role != Role::kAssistant) return message;
  field["function_call"].forbid();
  message.reasoning = field.any_of({"reasoning_content", "reasoning"}).text_or("");
  for (const Field& call : field["tool_calls"].items()) {
    message.tool_calls.push_back({.id = call["id"].text_or(""),
                                  .name = call["function"]["name"].text(),
                                  .arguments = read_arguments(call["function"]["arguments"])});
  }
  return message;
}

Conversation read_conversation(const Exchange& exchange) {
  const Field& body = exchange.body;
  body["functions"].forbid("[]");
  body["modalities"].forbid(R"(["text"])");
  body["audio"].forbid();
  body["web_search_options"].forbid();
  body["echo"].forbid("false");

  Conversation conversation;
  Chat& chat = conversation.chat;
  for (const Field& message : body["messages"].items()) {
    chat.messages.push_back(read_message(message, exchange.options));
  }
  if (chat.messages.empty()) body["messages"].mismatch("at least one message");
  for (const Field& tool : body["tools"].items()) {
    tool["type"].forbid(R"("function")");
    const Field function = tool["function"];
    chat.tools.push_back(make_tool(function["name"].text(), function, function["parameters"]));
    check_tool_count(body["tools"], chat.tools.size());
  }
  exchange.tool_order.restore(chat.tools);
  read_template_options(body, chat);

  if (const Field continues = body["continue_final_message"]; !continues.flag_or(false)) {
    body["add_generation_prompt"].forbid("true");
  } else if (conversation.ends_with_answer()) {
    conversation.continue_last_message();
  } else {
    continues.mismatch("false, as the last message is not an assistant's text");
  }
  return conversation;
}

Json to_json(const Part& call) {
  return {{"id", "call_" + call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.text}}}};
}

Json log_probabilities(const Reply& reply, std::span<const SpelledOdds> odds) {
  return reply.scored ? Json{{"content", to_json(odds)}, {"refusal", nullptr}} : Json();
}

class ChatWriter : public ChoiceWriter {
 public:
  explicit ChatWriter(const Field& body)
      : ChoiceWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, body) {}

  std::string begin(const Reply& reply) override {
    return delta(reply, {{"role", "assistant"}, {"content", ""}});
  }

  std::string begin_part(const Reply& reply) override {
    const Part& part = reply.parts.back();
    return part.kind == Part::Kind::kCall ? call_delta(reply, to_json(part)) : "";
  }

  std::string add_text(const Reply& reply, const std::string& text) override {
    const Part::Kind kind = reply.parts.back().kind;
    if (kind == Part::Kind::kCall) return call_delta(reply, {{"function", {{"arguments", text}}}});
    if (kind == Part::Kind::kThinking) return delta(reply, {{"reasoning_content", text}});
    return chunk(reply, {{"delta", {{"content", text}}},
                         {"logprobs", log_probabilities(reply, reply.latest_odds())}});
  }

 private:
  Json whole_choice(const Reply& reply) const override {
    const std::string answer = reply.text(Part::Kind::kAnswer);
    const std::string thinking = reply.text(Part::Kind::kThinking);
    Json message = {{"role", "assistant"}, {"content", answer}};
    if (answer.empty() && reply.calls() > 0) message["content"] = nullptr;
    if (!thinking.empty()) message["reasoning_content"] = thinking;
    for (const Part& part : reply.parts) {
      if (part.kind == Part::Kind::kCall) message["tool_calls"].push_back(to_json(part));
    }
    return {{"message", std::move(message)}, {"logprobs", log_probabilities(reply, reply.odds())}};
  }

  Json empty_choice() const override { return {{"delta", Json::object()}}; }

  std::string delta(const Reply& reply, Json members) const {
    return chunk(reply, {{"delta", std::move(members)}});
  }

  std::string call_delta(const Reply& reply, Json call) const {
    call["index"] = reply.calls() - 1;
    return delta(reply, {{"tool_calls", Json::array({std::move(call)})}});
  }
};

}  // namespace

void post_chat_completions(const Exchange& exchange) {
  ChatWriter writer(exchange.body);
  Query query = make_query(exchange.engine, exchange.body, read_conversation(exchange));
  query.request.alternatives =
      read_alternatives(exchange.body["top_logprobs"], exchange.body["logprobs"].flag_or(false));
  answer(exchange, std::move(query), writer);
}

void post_apply_template(const Exchange& exchange) {
  const MarkedText text = render_prompt(exchange.engine, read_conversation(exchange)).text;
  exchange.send({{"prompt", text.str()}, {"tokens", exchange.engine.tokenizer().encode(text)}});
}

}  // namespace lode
