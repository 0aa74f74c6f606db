// How likely the model thought a token.
#pragma once

#include <span>
#include <vector>

#include "base/portable.hpp"

namespace lode {

/// Natural logarithms of the model's own softmax, before any temperature, penalty, bias or mask.
struct Odds {
  struct Entry {
    Token token = 0;
    float log_probability = 0;
  };

  Entry picked;
  std::vector<Entry> likeliest;  // in falling order
};

Odds odds_of(Token picked, std::span<const float> logits, int likeliest);

}  // namespace lode
