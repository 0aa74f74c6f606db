// The one kind of answer that every protocol is written from.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request.hpp"
#include "server/errors.hpp"
#include "server/log_probabilities.hpp"
#include "text/json.hpp"

namespace lode {

struct Part {
  enum class Kind : uint8_t { kThinking, kAnswer, kCall };

  Kind kind = Kind::kAnswer;
  std::string id;                   ///< Random letters and digits
  std::string name;                 ///< Of the tool
  std::string text;                 ///< For a call, its arguments
  std::vector<SpelledOdds> odds{};  ///< Of an answer's tokens, if the request asks for them
};

enum class Ending : uint8_t { kOpen, kEndOfTurn, kStopString, kToolCalls, kLimit };

struct Reply {
  std::string id;  ///< Random letters and digits
  std::string model;
  int64_t created = 0;  ///< Unix time
  std::vector<Part> parts;
  Ending ending = Ending::kOpen;
  std::string stop_string;
  std::vector<std::string> rejected_calls;
  bool scored = false;  ///< The request asks for odds
  size_t new_odds = 0;  ///< Of the last part, those that came with its latest text

  int prompt_tokens = 0;  ///< The cached ones included
  int output_tokens = 0;
  int thinking_tokens = 0;  ///< Among the output
  Timings timings;

  /// The texts of all parts of one kind, joined.
  std::string text(Part::Kind kind) const;
  int calls() const;
  /// Of the whole answer, and of its latest text.
  std::vector<SpelledOdds> odds() const;
  std::span<const SpelledOdds> latest_odds() const {
    return std::span(parts.back().odds).last(new_odds);
  }
};

/// Spells a reply in one protocol. For a stream, each function returns server-sent events, and is
/// given the reply as far as it has come.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual Json whole(const Reply& reply) const = 0;

  virtual std::string heartbeat(const Reply& /*reply*/) const { return ": ping\n\n"; }
  virtual std::string begin(const Reply& /*reply*/) { return ""; }
  virtual std::string progress(const Reply& /*reply*/, const PromptProgress& /*progress*/) {
    return "";
  }
  // These three concern the reply's last part.
  virtual std::string begin_part(const Reply& /*reply*/) { return ""; }
  virtual std::string add_text(const Reply& reply, const std::string& text) = 0;
  virtual std::string end_part(const Reply& /*reply*/) { return ""; }
  virtual std::string end(const Reply& reply) = 0;
  virtual std::string fail(const Reply& reply, const HttpError& error) = 0;
};

std::string random_id();

// Server-sent events. The first kind takes its name from the "type" in its data.
std::string named_event(const Json& data);
std::string data_event(const Json& data);

/// Adds what Lode tells beyond a protocol: `timings`, and the calls that were left as text.
void add_extras(Json& body, const Reply& reply);

Json to_json(const PromptProgress& progress);

}  // namespace lode
