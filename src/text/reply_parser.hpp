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
  bool thinking = false;  ///< Prompt::thinking
  bool raw = false;       ///< Everything is answer, tags and white space included
  bool json = false;      ///< Once the answer has begun, a tag is inside one of its strings
  std::vector<std::string> stops{};  ///< The answer ends before the first of these
  std::vector<Tool> tools{};         ///< What may be called
  bool undeclared_tools = false;     ///< Any other name may be called too
};

/// What it returns adds up to the same wherever the pieces were cut.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  /// Takes Tokenizer::piece() of the next token. Holds back what may be the start of a character,
  /// a tag or a stop string.
  std::vector<Delta> push(std::string_view piece);

  /// What was held back, now that nothing follows. If a limit has `cut_off` the reply inside a
  /// call, its JSON is left open, so that no client runs half a command. A reply that is still
  /// thinking afterwards may be continued.
  std::vector<Delta> finish(bool cut_off = false);

  /// Whether the reply is inside its thinking.
  bool thinking() const;

  /// Whether a stop string could still take the answer's last bytes with it.
  bool may_be_cut() const;

  /// The stop string that ended the answer, or null. After one, all input is ignored.
  const std::string* stopped_by() const;

  /// The names of tools that were called but not offered. Those calls are a part of the answer.
  const std::vector<std::string>& rejected_calls() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lode
