// OpenAI's Responses, without stored state: each request has the whole history.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "server/chat_fields.hpp"
#include "server/generation.hpp"

namespace lode {
namespace {

/// A tool as the client knows it. The model knows only functions, with no namespaces.
struct ClientTool {
  std::string space;
  std::string name;
  bool custom = false;  ///< Takes free text, which the model writes as the parameter "input"
};

using ClientTools = std::map<std::string, ClientTool>;  ///< By the name in the prompt

std::string prompt_name(const std::string& space, const std::string& name) {
  return space.empty() ? name : fmt::format("{}.{}", space, name);
}

/// Tools that OpenAI would run, such as web_search, are skipped.
void read_tools(const Field& list, const std::string& space, Chat& chat, ClientTools& tools) {
  for (const Field& field : list.items()) {
    const std::string type = field["type"].text();
    if (type != "function" && type != "custom" && type != "namespace") continue;

    const std::string name = prompt_name(space, field["name"].text());
    if (type == "namespace") {
      check_tool_name(name, field);
      read_tools(field["tools"], name, chat, tools);
      continue;
    }
    check_tool_count(list, chat.tools.size() + 1);
    tools.try_emplace(name, ClientTool{space, field["name"].text(), type == "custom"});
    if (type == "function") {
      chat.tools.push_back(make_tool(name, field, field["parameters"]));
      continue;
    }
    Json input = {{"type", "string"}};
    if (const Field grammar = field["format"]["definition"]) {
      input["description"] = "Text that follows this grammar:\n" + grammar.text();
    }
    const Json schema = {{"type", "object"},
                         {"properties", {{"input", std::move(input)}}},
                         {"required", Json::array({"input"})}};
    chat.tools.push_back(make_tool(name, field, Field(schema)));
  }
}

/// Thinking, text and calls are separate items, in that order, of what is one turn to the model.
Message& assistant_turn(Chat& chat, Part::Kind next) {
  const Message* last = chat.messages.empty() ? nullptr : &chat.messages.back();
  const bool continues =
      last && last->role == Role::kAssistant &&
      (next != Part::Kind::kThinking || (last->content.empty() && last->tool_calls.empty()));
  if (!continues) chat.messages.push_back({.role = Role::kAssistant});
  return chat.messages.back();
}

void read_item(const Field& item, const ServerOptions& options, Chat& chat) {
  const std::string type = item["type"].text_or("message");
  if (type == "message" && item["role"].is("assistant")) {
    append_part(assistant_turn(chat, Part::Kind::kAnswer).content, read_content(item["content"]));
  } else if (type == "message") {
    chat.messages.push_back({.role = read_role(item["role"])});
    append_content(chat.messages.back(), item["content"], options);
  } else if (type == "reasoning") {
    std::string text = read_content(item["content"]);
    if (text.empty()) text = carried_thinking(item["encrypted_content"]);
    if (text.empty()) text = read_content(item["summary"]);
    append_part(assistant_turn(chat, Part::Kind::kThinking).reasoning, text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    assistant_turn(chat, Part::Kind::kCall)
        .tool_calls.push_back(
            {.id = item["call_id"].text_or(""),
             .name = prompt_name(item["namespace"].text_or(""), item["name"].text()),
             .arguments = type == "function_call" ? read_arguments(item["arguments"])
                                                  : dump_json({{"input", item["input"].text()}})});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    chat.messages.push_back({.role = Role::kTool});
    append_content(chat.messages.back(), item["output"], options);
  } else if (type == "item_reference") {
    item.unsupported("stored items", "send the item itself");
  }
}

Conversation read_conversation(const Exchange& exchange, ClientTools& tools) {
  const Field& body = exchange.body;
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (body[name]) body[name].unsupported("stored state", "send the whole history in input");
  }
  body["background"].forbid("false");
  body["truncation"].forbid(R"("disabled")");

  Conversation conversation;
  Chat& chat = conversation.chat;
  if (const Field instructions = body["instructions"]) {
    chat.messages.push_back({.role = Role::kSystem, .content = instructions.text()});
  }
  if (const Field input = body["input"]; input.is_text()) {
    chat.messages.push_back({.role = Role::kUser, .content = input.text()});
  } else {
    for (const Field& item : input.items()) read_item(item, exchange.options, chat);
    if (chat.messages.empty()) input.mismatch("a string or at least one message");
  }
  read_tools(body["tools"], "", chat, tools);
  exchange.tool_order.restore(chat.tools);
  conversation.schema = read_format(body["text"]["format"]);
  read_template_options(body, chat);
  return conversation;
}

Json usage(const Reply& reply) {
  return {{"input_tokens", reply.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", reply.timings.cached_tokens}}},
          {"output_tokens", reply.output_tokens},
          {"output_tokens_details", {{"reasoning_tokens", reply.thinking_tokens}}},
          {"total_tokens", reply.prompt_tokens + reply.output_tokens}};
}

/// Empty for a call that has only begun, or that was cut off.
std::string custom_input(const Part& call) {
  try {
    return Field(parse_json(call.text, "a call's input"))["input"].text();
  } catch (const Error&) {
    return "";
  }
}

bool includes(const Field& body, std::string_view name) {
  return std::ranges::any_of(body["include"].items(),
                             [&](const Field& one) { return one.is(name); });
}

class ResponseWriter : public ReplyWriter {
 public:
  ResponseWriter(const Field& body, ClientTools tools)
      : tools_(std::move(tools)),
        carry_thinking_(includes(body, "reasoning.encrypted_content")),
        settings_({{"parallel_tool_calls", body["parallel_tool_calls"].flag_or(true)},
                   {"tool_choice", body.object().value("tool_choice", Json("auto"))},
                   {"tools", Json::array()},
                   {"store", false}}) {
    for (const Field& tool : body["tools"].items()) settings_["tools"].push_back(tool.object());
  }

  Json whole(const Reply& reply) const override {
    Json body = envelope(reply);
    body.update(settings_);
    if (reply.ending == Ending::kOpen) return body;
    for (const Part& part : reply.parts) body["output"].push_back(item(reply, part));
    body["status"] = reply.ending == Ending::kLimit ? "incomplete" : "completed";
    if (reply.ending == Ending::kLimit)
      body["incomplete_details"] = {{"reason", "max_output_tokens"}};
    body["usage"] = usage(reply);
    add_extras(body, reply);
    return body;
  }

  /// Codex does not count comments as signs of life, so the second event is repeated.
  std::string heartbeat(const Reply& reply) const override {
    return named_event(
        {{"type", "response.in_progress"}, {"sequence_number", 1}, {"response", envelope(reply)}});
  }

  std::string begin(const Reply& reply) override {
    emit("created", {{"response", whole(reply)}});
    emit("in_progress", {{"response", whole(reply)}});
    return std::exchange(events_, {});
  }

  std::string begin_part(const Reply& reply) override {
    const Part& part = reply.parts.back();
    emit_item(reply, "added");
    if (part.kind != Part::Kind::kCall)
      emit_inner(reply, "content_part.added", {{"part", content(part)}});
    return std::exchange(events_, {});
  }

  std::string add_text(const Reply& reply, const std::string& text) override {
    const Part& part = reply.parts.back();
    if (is_custom(part)) return "";
    emit_inner(reply, stream_of(part) + ".delta", {{"delta", text}}, reply.latest_odds());
    return std::exchange(events_, {});
  }

  std::string end_part(const Reply& reply) override {
    const Part& part = reply.parts.back();
    const std::string done = stream_of(part) + ".done";
    if (is_custom(part)) {
      emit_inner(reply, stream_of(part) + ".delta", {{"delta", custom_input(part)}});
      emit_inner(reply, done, {{"input", custom_input(part)}});
    } else if (part.kind == Part::Kind::kCall) {
      emit_inner(reply, done, {{"name", tools_.at(part.name).name}, {"arguments", part.text}});
    } else {
      emit_inner(reply, done, {{"text", part.text}}, part.odds);
      emit_inner(reply, "content_part.done", {{"part", content(part)}});
    }
    emit_item(reply, "done");
    return std::exchange(events_, {});
  }

  std::string end(const Reply& reply) override {
    Json members = {{"response", whole(reply)}};
    add_extras(members, reply);
    emit(reply.ending == Ending::kLimit ? "incomplete" : "completed", members);
    return std::exchange(events_, {});
  }

  std::string fail(const Reply& reply, const HttpError& error) override {
    Json body = envelope(reply);
    body["status"] = "failed";
    body["error"] = {{"code", "server_error"}, {"message", error.what()}};
    emit("failed", {{"response", std::move(body)}});
    return std::exchange(events_, {});
  }

 private:
  static Json envelope(const Reply& reply) {
    return {
        {"id", "resp_" + reply.id}, {"object", "response"},          {"created_at", reply.created},
        {"model", reply.model},     {"status", "in_progress"},       {"output", Json::array()},
        {"error", nullptr},         {"incomplete_details", nullptr}, {"usage", nullptr}};
  }

  bool is_custom(const Part& part) const {
    return part.kind == Part::Kind::kCall && tools_.at(part.name).custom;
  }

  /// What the events with the part's text are called.
  std::string stream_of(const Part& part) const {
    if (part.kind == Part::Kind::kThinking) return "reasoning_text";
    if (part.kind == Part::Kind::kAnswer) return "output_text";
    return is_custom(part) ? "custom_tool_call_input" : "function_call_arguments";
  }

  static std::string item_id(const Part& part) {
    if (part.kind == Part::Kind::kCall) return "fc_" + part.id;
    return (part.kind == Part::Kind::kThinking ? "rs_" : "msg_") + part.id;
  }

  Json content(const Part& part) const {
    Json json = {{"type", stream_of(part)}, {"text", part.text}};
    if (part.kind == Part::Kind::kAnswer) {
      json.update({{"annotations", Json::array()}, {"logprobs", to_json(part.odds)}});
    }
    return json;
  }

  /// A part without text has only begun.
  Json item(const Reply& reply, const Part& part) const {
    const bool cut_off = reply.ending == Ending::kLimit && &part == &reply.parts.back();
    Json json = {{"id", item_id(part)},
                 {"status", cut_off             ? "incomplete"
                            : part.text.empty() ? "in_progress"
                                                : "completed"}};
    if (part.kind == Part::Kind::kCall) {
      const ClientTool& tool = tools_.at(part.name);
      json["type"] = tool.custom ? "custom_tool_call" : "function_call";
      json["call_id"] = "call_" + part.id;
      json["name"] = tool.name;
      if (!tool.space.empty()) json["namespace"] = tool.space;
      json[tool.custom ? "input" : "arguments"] = tool.custom ? custom_input(part) : part.text;
      return json;
    }
    json["content"] = part.text.empty() ? Json::array() : Json::array({content(part)});
    if (part.kind == Part::Kind::kAnswer) {
      json.update({{"type", "message"}, {"role", "assistant"}});
    } else {
      json.update({{"type", "reasoning"}, {"summary", Json::array()}});
      if (carry_thinking_ && !part.text.empty())
        json["encrypted_content"] = carry_thinking(part.text);
    }
    return json;
  }

  void emit(const std::string& type, const Json& members) {
    Json event = {{"type", "response." + type}, {"sequence_number", sequence_++}};
    event.update(members);
    events_ += named_event(event);
  }

  void emit_item(const Reply& reply, const std::string& stage) {
    emit("output_item." + stage,
         {{"output_index", reply.parts.size() - 1}, {"item", item(reply, reply.parts.back())}});
  }

  /// An event about the inside of the last item.
  void emit_inner(const Reply& reply, const std::string& type, Json members,
                  std::span<const SpelledOdds> odds = {}) {
    const Part& part = reply.parts.back();
    members["item_id"] = item_id(part);
    members["output_index"] = reply.parts.size() - 1;
    if (part.kind != Part::Kind::kCall) members["content_index"] = 0;
    if (type.starts_with("output_text")) members["logprobs"] = to_json(odds);
    emit(type, members);
  }

  ClientTools tools_;
  bool carry_thinking_;
  Json settings_;
  int sequence_ = 0;
  std::string events_;
};

}  // namespace

void post_responses(const Exchange& exchange) {
  ClientTools tools;
  Query query = make_query(exchange.engine, exchange.body, read_conversation(exchange, tools));
  exchange.body["logprobs"].forbid("false");
  query.request.alternatives = read_alternatives(
      exchange.body["top_logprobs"], includes(exchange.body, "message.output_text.logprobs"));
  ResponseWriter writer(exchange.body, std::move(tools));
  answer(exchange, std::move(query), writer);
}

}  // namespace lode
