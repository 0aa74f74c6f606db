// What OpenAI's Chat Completions and Completions share: replies made of `choices`.
#pragma once

#include <string>

#include "server/field.hpp"
#include "server/reply.hpp"

namespace lode {

class ChoiceWriter : public ReplyWriter {
 public:
  struct Names {
    std::string id_prefix;
    std::string whole;  ///< The `object` of a whole reply
    std::string chunk;  ///< and of a chunk
  };

  ChoiceWriter(Names names, const Field& body);

  Json whole(const Reply& reply) const final;
  std::string progress(const Reply& reply, const PromptProgress& progress) final;
  std::string end(const Reply& reply) final;
  std::string fail(const Reply& reply, const HttpError& error) final;

 protected:
  /// The members of a choice that hold the whole reply.
  virtual Json whole_choice(const Reply& reply) const = 0;
  /// The members of a chunk's choice that add nothing.
  virtual Json empty_choice() const = 0;

  std::string chunk(const Reply& reply, Json choice) const;

 private:
  Json envelope(const Reply& reply, const std::string& object, Json choice) const;

  Names names_;
  bool include_usage_;
};

}  // namespace lode
