// What holds an answer to a grammar.
#pragma once

#include <memory>
#include <string>

namespace lode::grammar {

class Grammar;
class TokenIndex;

struct Constraint {
  std::shared_ptr<const Grammar> grammar;
  const TokenIndex* tokens = nullptr;  ///< Of the model that answers
  std::string written{};               ///< The start of the text, if the prompt ends with some
};

}  // namespace lode::grammar
