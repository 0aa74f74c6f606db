#include "server/chat_fields.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "server/errors.hpp"
#include "server/image_parts.hpp"

namespace lode {
namespace {

constexpr std::string_view kCarried = "lode:";

Effort read_effort(const Field& field) {
  if (field.is("none") || field.is("off") || field.is("minimal")) return Effort::kOff;
  if (field.is("low")) return Effort::kLow;
  if (field.is("medium")) return Effort::kMedium;
  if (field.is("high") || field.is("xhigh") || field.is("max")) return Effort::kHigh;
  field.mismatch("none, off, minimal, low, medium, high, xhigh or max");
}

}  // namespace

void read_template_options(const Field& body, Chat& chat) {
  const Field variables = body["chat_template_kwargs"];
  if (variables) chat.variables = dump_json(variables.object());

  // A later one counts more, and each switch counts more than any level.
  for (const Field& level : {variables["reasoning_effort"], body["output_config"]["effort"],
                             body["reasoning"]["effort"], body["reasoning_effort"]}) {
    if (level) chat.effort = read_effort(level);
  }
  if (!variables["enable_thinking"].flag_or(true) || !body["enable_thinking"].flag_or(true) ||
      !body["reasoning"]["enabled"].flag_or(true) || body["thinking"]["type"].is("disabled")) {
    chat.effort = Effort::kOff;
  }
}

std::optional<std::string> read_text_part(const Field& part) {
  constexpr auto kTexts = std::to_array<std::string_view>(
      {"text", "input_text", "output_text", "reasoning_text", "summary_text"});
  constexpr auto kMedia =
      std::to_array<std::string_view>({"video", "video_url", "audio", "audio_url", "input_audio",
                                       "file", "input_file", "document"});
  if (part.is_text()) return part.text();
  const std::string type = part["type"].text_or("text");
  if (std::ranges::contains(kTexts, type)) return part["text"].text();
  if (type == "refusal") return part["refusal"].text();
  if (type == "document" && part["source"]["type"].is("text")) return part["source"]["data"].text();
  if (is_image_part(part)) part.unsupported("an image here", "send it as a user's or a tool's");
  if (std::ranges::contains(kMedia, type))
    part.unsupported(type + " content", "send text or an image");
  return std::nullopt;
}

void append_part(std::string& text, std::string_view part) {
  if (!text.empty() && !text.ends_with('\n') && !part.empty()) text += '\n';
  text += part;
}

std::string read_content(const Field& content) {
  Message message{.role = Role::kSystem};
  append_content(message, content, {});
  return std::move(message.content);
}

void append_content(Message& message, const Field& content, const ServerOptions& options) {
  if (content.is_text()) return append_content_part(message, content, options);
  if (content && !content.is_list()) content.mismatch("a string or a list of parts");
  for (const Field& part : content.items()) append_content_part(message, part, options);
}

void append_content_part(Message& message, const Field& part, const ServerOptions& options) {
  std::vector<ImageFile>& images = message.images;
  if (is_image_part(part) && (message.role == Role::kUser || message.role == Role::kTool)) {
    auto bytes = std::make_shared<std::string>(read_image_part(part, options.fetches_images));
    images.push_back({part.path(), std::move(bytes), message.content.size()});
    return;
  }
  const std::string text = read_text_part(part).value_or("");
  if (!images.empty() && images.back().offset == message.content.size()) {
    message.content += text;  // the image parts it from the text before
  } else {
    append_part(message.content, text);
  }
}

Role read_role(const Field& role) {
  if (role.is("system") || role.is("developer")) return Role::kSystem;
  if (role.is("user")) return Role::kUser;
  if (role.is("assistant")) return Role::kAssistant;
  if (role.is("tool")) return Role::kTool;
  role.mismatch("system, developer, user, assistant or tool");
}

void check_tool_count(const Field& list, size_t count) {
  constexpr size_t kMostTools = 4096;
  if (count > kMostTools) {
    throw HttpError(
        400, fmt::format("{}: expected at most {} tools, found more", list.path(), kMostTools),
        "invalid_value", list.path());
  }
}

void check_tool_name(const std::string& name, const Field& declaration) {
  constexpr size_t kLongestName = 200;
  if (name.empty() || name.size() > kLongestName || name.find_first_of("<>\n") != name.npos) {
    declaration["name"].mismatch(
        fmt::format("1 to {} bytes without <, > or a newline", kLongestName));
  }
}

Tool make_tool(const std::string& name, const Field& declaration, const Field& parameters) {
  check_tool_name(name, declaration);
  Json function = {{"name", name}};
  if (const Field description = declaration["description"]) {
    function["description"] = description.text();
  }
  if (parameters) function["parameters"] = parameters.object();
  return {name, dump_json({{"type", "function"}, {"function", std::move(function)}}),
          declaration["strict"].flag_or(false)};
}

std::string read_arguments(const Field& arguments) {
  if (arguments.is_object()) return dump_json(arguments.object());
  std::string text = arguments.text_or("");
  if (text.empty()) return "{}";
  try {
    if (parse_json(text, "arguments").is_object()) return text;
  } catch (const InputError&) {
    // A call that was cut off comes back like this, and must not end the conversation.
    return dump_json({{"arguments", text}});
  }
  arguments.mismatch("a JSON object");
}

std::string carry_thinking(std::string_view thinking) {
  return std::string(kCarried).append(thinking);
}

std::string carried_thinking(const Field& opaque) {
  const std::string text = opaque.text_or("");
  return text.starts_with(kCarried) ? text.substr(kCarried.size()) : "";
}

}  // namespace lode
