// The parts of a conversation that the protocols spell alike.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/field.hpp"
#include "server/server.hpp"
#include "text/chat.hpp"

namespace lode {

/// Reads the effort, under any of its names, and the template's variables.
void read_template_options(const Field& body, Chat& chat);

Role read_role(const Field& role);

/// A string, or a list of parts whose texts are joined.
std::string read_content(const Field& content);

/// Adds such a string or list to a message. A user's or a tool's may have images.
void append_content(Message& message, const Field& content, const ServerOptions& options);
/// The same for one part.
void append_content_part(Message& message, const Field& part, const ServerOptions& options);

/// One part. Nothing for a type that is not known, and a 400 for any that is not text.
std::optional<std::string> read_text_part(const Field& part);

/// Puts `part` on a line of its own.
void append_part(std::string& text, std::string_view part);

/// `declaration` may have a description, and `parameters` is a JSON Schema.
Tool make_tool(const std::string& name, const Field& declaration, const Field& parameters);
// These refuse what is past the limits. `count` is of the tools that `list` has given so far.
void check_tool_name(const std::string& name, const Field& declaration);
void check_tool_count(const Field& list, size_t count);

/// An object, or a string that holds one, as the text of an object.
std::string read_arguments(const Field& arguments);

// Some clients return the thinking only in a field that they take to be signed or encrypted.
// Without it, their next prompt would differ from the cached one.
std::string carry_thinking(std::string_view thinking);
std::string carried_thinking(const Field& opaque);

}  // namespace lode
