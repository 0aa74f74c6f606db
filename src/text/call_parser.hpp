// Turns a tool call into JSON while the model is writing it:
//
//     <tool_call>
//     <function=NAME>
//     <parameter=KEY>
//     VALUE
//     </parameter>
//     </function>
//     </tool_call>
//
// This is not XML. Nothing in a value is escaped, and models leave out closing tags, so a tag in a
// value ends it only if what follows can go on with the call.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "text/lookahead.hpp"
#include "text/tool_schema.hpp"

namespace lode {

/// Steps over the first two tags of a call, and returns NAME.
std::optional<std::string_view> take_call_opening(Lookahead& text);

/// Reads the rest of one call.
class CallParser {
 public:
  explicit CallParser(ToolSchema schema) : schema_(std::move(schema)) {}

  /// Steps over one piece of the call, and returns the JSON that it adds. Changes nothing but
  /// `text` if that becomes starved.
  std::string step(Lookahead& text);

  /// Whether the call has come to its end, and the JSON with it.
  bool done() const { return done_; }

  /// The JSON that completes a call whose end will not come.
  std::string close();

 private:
  std::string step_between(Lookahead& text);
  std::string step_in_value(Lookahead& text);
  bool take_value_end(Lookahead& text) const;
  std::string end_value();

  ToolSchema schema_;
  std::set<std::string, std::less<>> given_;
  std::optional<std::string> parameter_;  ///< Whose value is being read
  std::string value_;                     ///< So far, unless it is being passed on as a string
  bool done_ = false;
};

}  // namespace lode
