// Turns a request's penalties and logit bias into the adjustments of a row.
#pragma once

#include <map>
#include <vector>

#include "engine/request.hpp"
#include "ops/sampling.hpp"

namespace lode {

/// Follows an answer as it grows. Drafts are pushed to adjust the rows after them, and then popped.
class Penalties {
 public:
  /// `sampling` must outlive this.
  explicit Penalties(const Sampling& sampling);

  void push(Token token);
  void pop();

  /// For the row that picks the answer's next token, in rising order of token.
  std::vector<Adjustment> adjustments() const;

 private:
  void count(Token token, int change);

  const Sampling& sampling_;
  size_t window_;  // 0 if no penalty is set
  std::vector<Token> answer_;
  std::map<Token, int> counts_;  // within the window
};

}  // namespace lode
