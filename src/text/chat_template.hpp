// From a conversation to the prompt that asks for its next message.
#pragma once

#include <memory>
#include <string>

#include "text/chat.hpp"
#include "text/marked_text.hpp"

namespace lode {

class Gguf;
class Tokenizer;

namespace jinja {
class Template;
}

struct Prompt {
  MarkedText text;        ///< For Tokenizer::encode
  bool thinking = false;  ///< The reply starts inside a <think> block
};

/// A model's Jinja template. Immutable, so any number of threads may share one.
class ChatTemplate {
 public:
  /// Throws InputError if the file has no template, or one that does not parse.
  ChatTemplate(const Gguf& file, const Tokenizer& tokenizer);
  ChatTemplate(std::string source, const Tokenizer& tokenizer);

  const std::string& source() const { return source_; }

  /// Throws InputError if the template refuses the conversation.
  Prompt render(const Chat& chat) const;

 private:
  std::string source_;
  std::string bos_;
  std::string eos_;
  std::shared_ptr<const jinja::Template> template_;
};

}  // namespace lode
