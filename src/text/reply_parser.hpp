// Sorts what a model writes into thinking, answer and tool calls while it is being written.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat.hpp"

namespace lode {

/// The next part of a reply. `text` is valid UTF-8 and never empty.
struct Delta {
  enum class Kind : uint8_t {
    kThinking,
    kAnswer,
    kCall,       ///< A tool call begins; `text` is the tool's name
    kArguments,  ///< More of the JSON object of the last call's arguments
  };

  Kind kind = Kind::kAnswer;
  std::string text;

  bool operator==(const Delta&) const = default;
};

struct ReplyFormat {
  bool thinking = false;             ///< Prompt::thinking
  bool raw = false;                  ///< Everything is answer, tags and white space included
  std::vector<std::string> stops{};  ///< The answer ends before the first of these
  std::vector<Tool> tools{};         ///< What may be called
};

/// What it returns does not depend on where the pieces were cut.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  /// Takes Tokenizer::piece() of the next token. Holds back what may be the start of a character,
  /// a tag or a stop string.
  std::vector<Delta> push(std::string_view piece);

  /// What was held back, now that nothing follows.
  std::vector<Delta> finish();

  /// Whether the reply is inside its thinking.
  bool thinking() const;

  /// The stop string that ended the answer, or null. After one, all input is ignored.
  const std::string* stopped_by() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lode
