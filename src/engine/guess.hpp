// Drafts from either source, and how often drafts like them have been right.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/repeat_index.hpp"
#include "ops/sampling.hpp"

namespace lode {

struct Draft {
  Token token = kNoToken;
  int kind = 0;  // its source, and how sure that was: drafts of a kind are accepted equally often
};

/// The tokens that one source expects next.
using Guess = std::vector<Draft>;

/// The proposals before the first that is less likely than `min_probability`.
Guess guess_from_layer(std::span<const Proposal> proposals, float min_probability);

/// `count` tokens that continue the repeat, or none if there is no repeat.
Guess guess_from_repeat(std::span<const Token> text, Repeat repeat, int count);

/// Whether the end of `text` keeps so well to ids below `common` that drafting from those alone
/// saves more time than it loses drafts. Chinese, Japanese and Russian do not.
bool keeps_to_common_tokens(std::span<const Token> text, int common);

/// For each kind of draft, the recent share that was right when all before it were.
class Acceptance {
 public:
  static constexpr int kLayerKinds = 8;   // equal ranges of probability
  static constexpr int kRepeatKinds = 5;  // lengths to 3, 7, 15 and 31, and longer

  Acceptance();

  double chance(const Draft& draft) const;
  /// Scores a guess, whether or not it was verified, by the tokens that did come next.
  void learn(const Guess& guess, std::span<const Token> truth);

 private:
  struct Rate {
    double mean = 0;
    double samples = 0;
  };

  std::array<Rate, kLayerKinds + kRepeatKinds> rates_;
};

}  // namespace lode
