#include "text/chat_template.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "formats/gguf.hpp"
#include "text/jinja/template.hpp"
#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

Value foreign_text(std::string_view text) { return MarkedText::foreign(repair_utf8(text)); }

Value to_value(const ToolCall& call) {
  Dict function;
  function.set("name", foreign_text(call.name));
  function.set("arguments", Value::foreign(parse_json(call.arguments, "a call's arguments")));
  Dict value;
  value.set("id", foreign_text(call.id));
  value.set("type", Value::trusted("function"));
  value.set("function", std::move(function));
  return value;
}

/// A string, or with images a list of parts. The template writes the placeholder for each image, so
/// no text can pass for one.
Value content_of(const Message& message) {
  if (message.images.empty()) return foreign_text(message.content);
  List parts;
  size_t written = 0;
  const auto add_text_up_to = [&](size_t end) {
    if (end == written) return;
    Dict part;
    part.set("type", Value::trusted("text"));
    part.set("text",
             foreign_text(std::string_view(message.content).substr(written, end - written)));
    parts.emplace_back(std::move(part));
    written = end;
  };
  for (const ImageFile& image : message.images) {
    add_text_up_to(image.offset);
    Dict part;
    part.set("type", Value::trusted("image"));
    parts.emplace_back(std::move(part));
  }
  add_text_up_to(message.content.size());
  return parts;
}

Value to_value(const Message& message) {
  constexpr std::array kRoles = {"system", "user", "assistant", "tool"};
  Dict value;
  value.set("role", Value::trusted(kRoles[static_cast<size_t>(message.role)]));
  value.set("content", content_of(message));
  if (!message.reasoning.empty()) value.set("reasoning_content", foreign_text(message.reasoning));
  List calls;
  for (const ToolCall& call : message.tool_calls) calls.push_back(to_value(call));
  if (!calls.empty()) value.set("tool_calls", std::move(calls));
  return value;
}

/// Templates take one system message, at the start. A later one becomes a user's, in its place, so
/// that the prompt before it stays the same. An empty turn would teach the model to answer nothing.
List to_values(const std::vector<Message>& messages) {
  Message system{.role = Role::kSystem};
  auto next = messages.begin();
  for (; next != messages.end() && next->role == Role::kSystem; ++next) {
    if (!system.content.empty() && !next->content.empty()) system.content += "\n\n";
    system.content += next->content;
  }
  List values;
  if (next != messages.begin()) values.push_back(to_value(system));
  for (const Message& message : std::span(next, messages.end())) {
    const bool empty = message.content.find_first_not_of(" \t\r\n") == std::string::npos &&
                       message.tool_calls.empty();
    if (message.role == Role::kSystem) {
      values.push_back(to_value(Message{.role = Role::kUser, .content = message.content}));
    } else if (message.role != Role::kAssistant || !empty) {
      values.push_back(to_value(message));
    }
  }
  return values;
}

/// Whether the prompt ends with the template's own <think>, and white space.
bool opens_thinking(const MarkedText& prompt) {
  constexpr std::string_view kOpen = "<think>";
  const size_t end = prompt.str().find_last_not_of(" \n") + 1;
  const MarkedText tail = prompt.slice(end - std::min(end, kOpen.size()), end);
  return tail.str() == kOpen && tail.foreign_ranges().empty();
}

std::string source_of(const Gguf& file) {
  constexpr std::string_view kKey = "tokenizer.chat_template";
  if (!file.metadata().has(kKey)) {
    reject("expected {} in the model, found none; give it a raw prompt, or use a chat model", kKey);
  }
  return file.metadata().string(kKey);
}

}  // namespace

ChatTemplate::ChatTemplate(const Gguf& file, const Tokenizer& tokenizer)
    : ChatTemplate(source_of(file), tokenizer) {}

ChatTemplate::ChatTemplate(std::string source, const Tokenizer& tokenizer)
    : source_(std::move(source)),
      bos_(tokenizer.bos() ? tokenizer.piece(*tokenizer.bos()) : ""),
      eos_(tokenizer.eos() ? tokenizer.piece(*tokenizer.eos()) : "") {
  try {
    template_ = std::make_shared<jinja::Template>(source_);
  } catch (const InputError& error) {
    reject("the model's chat template does not parse: {}; use a file with another template",
           error.what());
  }
}

Prompt ChatTemplate::render(const Chat& chat) const {
  jinja::Variables variables;
  if (!chat.variables.empty()) {
    const Value given = Value::foreign(parse_json(chat.variables, "the template's variables"));
    for (const auto& [name, value] : given.dict().entries()) variables[name.text().str()] = value;
  }
  if (chat.effort) variables["enable_thinking"] = chat.effort != Effort::kOff;
  if (chat.effort > Effort::kOff) {
    constexpr std::array kEfforts = {"", "low", "medium", "xhigh"};
    variables["reasoning_effort"] = Value::trusted(kEfforts[static_cast<size_t>(*chat.effort)]);
  }
  List tools;
  for (const Tool& tool : chat.tools) {
    tools.push_back(Value::foreign(parse_json(tool.definition, "a tool's definition")));
  }
  variables["tools"] = tools.empty() ? Value(jinja::None{}) : Value(std::move(tools));
  variables["messages"] = to_values(chat.messages);
  variables["add_generation_prompt"] = true;
  variables["bos_token"] = Value::trusted(bos_);
  variables["eos_token"] = Value::trusted(eos_);

  try {
    MarkedText text = template_->render(variables);
    const bool thinking = opens_thinking(text);
    return {std::move(text), thinking};
  } catch (const InputError& error) {
    reject("the model's chat template refused the conversation: {}", error.what());
  }
}

}  // namespace lode
