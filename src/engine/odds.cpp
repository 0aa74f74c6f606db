#include "engine/odds.hpp"

#include <algorithm>
#include <cmath>

#include "ops/host/top_k.hpp"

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
  if (!best.empty()) host::top_k(logits, best);
  for (const Token token : best) odds.likeliest.push_back(entry(token));
  return odds;
}

}  // namespace lode
