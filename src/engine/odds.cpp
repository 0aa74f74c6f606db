#include "engine/odds.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace lode {

Odds odds_of(Token picked, std::span<const float> logits, int likeliest) {
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const auto entry = [&](Token token) {
    return Odds::Entry{token, static_cast<float>(logits[token] - largest - std::log(total))};
  };

  Odds odds{entry(picked), {}};
  std::vector<Token> best(std::min<size_t>(likeliest, logits.size()));
  std::ranges::partial_sort_copy(
      std::views::iota(0, static_cast<Token>(logits.size())), best,
      [&](Token a, Token b) { return logits[a] > logits[b] || (logits[a] == logits[b] && a < b); });
  for (const Token token : best) odds.likeliest.push_back(entry(token));
  return odds;
}

}  // namespace lode
