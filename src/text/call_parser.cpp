#include "text/call_parser.hpp"

#include "text/json.hpp"

namespace lode {
namespace {

constexpr std::string_view kCall = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";
constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";

/// Steps over a whole call inside a value. If nothing follows it, its closing tags are the outer
/// call's own.
bool take_quoted_call(Lookahead& text) {
  Lookahead end = text;
  if (!take_call_opening(end) || !end.take_through(kCallEnd)) return false;
  if (Lookahead(end).skip_space().at_end()) return false;
  text = end;
  return true;
}

}  // namespace

std::optional<std::string_view> take_call_opening(Lookahead& text) {
  Lookahead end = text;
  if (!end.take(kCall)) return std::nullopt;
  const std::optional<std::string_view> name = end.skip_space().take_tag(kFunction);
  if (name) text = end;
  return name;
}

std::string CallParser::step(Lookahead& text) {
  return parameter_ ? step_in_value(text) : step_between(text);
}

std::string CallParser::step_between(Lookahead& text) {
  if (text.skip_space().at_end()) return "";
  if (const std::optional<std::string_view> key = text.take_tag(kParameter)) {
    text.take("\n");
    if (text.starved()) return "";
    const char* lead = given_.empty() ? "{\"" : ",\"";
    parameter_ = *key;
    given_.emplace(*key);
    return lead + escape_json(*key) + (schema_.is_string(*key) ? "\":\"" : "\":");
  }
  if (text.take(kParameterEnd)) return "";

  // Anything else ends the call, and what is not a closing tag is left for the answer.
  text.take(kFunctionEnd);
  text.skip_space().take(kCallEnd);
  return text.starved() ? "" : close();
}

bool CallParser::take_value_end(Lookahead& text) const {
  Lookahead end = text;
  const bool starts_line = end.take("\n");
  Lookahead after = end;
  bool ends = false;
  if (after.take(kParameterEnd)) {
    end = after.skip_space();
    ends = after.at_end() || after.sees(kParameter) || after.sees(kFunctionEnd) ||
           after.sees(kCallEnd) || after.sees(kCall);
  } else if (after.take(kFunctionEnd)) {
    ends = after.skip_space().at_end() || after.sees(kCallEnd);
  } else if (after.take(kCallEnd)) {
    ends = after.skip_space().at_end() || after.sees(kCall);
  } else if (const std::optional<std::string_view> key = after.take_tag(kParameter)) {
    ends = starts_line && schema_.declares(*key) && !given_.contains(*key);
  }
  if (ends) text = end;
  return ends;
}

std::string CallParser::step_in_value(Lookahead& text) {
  if (take_value_end(text)) return text.starved() ? "" : end_value();
  const std::string_view start = text.rest();
  if (!take_quoted_call(text)) text.skip(start.find_first_of("<\n", 1));
  if (text.starved()) return "";

  const std::string_view more = start.substr(0, start.size() - text.rest().size());
  if (schema_.is_string(*parameter_)) return escape_json(more);
  value_ += more;
  return "";
}

std::string CallParser::end_value() {
  const std::string parameter = *std::exchange(parameter_, std::nullopt);
  if (schema_.is_string(parameter)) return "\"";
  return schema_.to_json(parameter, std::exchange(value_, {}));
}

std::string CallParser::close() {
  done_ = true;
  return (parameter_ ? end_value() : "") + (given_.empty() ? "{}" : "}");
}

}  // namespace lode
