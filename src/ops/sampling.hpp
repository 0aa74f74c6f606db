// How a token is picked from a row of logits.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.hpp"

namespace lode {

/// The pick for a row that holds a NaN or +inf, or nothing above -inf.
inline constexpr Token kNoToken = -1;

/// A change to one token's logit z: z ← (z > 0 ? z / penalty : z · penalty) + bias.
struct Adjustment {
  Token token = 0;
  float penalty = 1;
  float bias = 0;

  LODE_SHARED float operator()(float z) const { return (z > 0 ? z / penalty : z * penalty) + bias; }
};

/// With z the adjusted logits of the emittable tokens and p = exp((z - max z) / temperature):
///
///  1. keep the `top_k` largest (0 keeps all);
///  2. of those, keep the fewest largest that hold `top_p` of their total p;
///  3. of those, keep the ones with p ≥ `min_p`;
///  4. pick the largest (z - max z) / temperature + gumbel_noise(seed, position, token).
///
/// Each cut keeps every token that ties with the last one kept. At temperature 0 the pick is the
/// largest z. The lower id wins a tie.
struct Sampler {
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
};

/// Standard Gumbel noise for `token` at the `position` that it would take. It depends on nothing
/// else, so a draft and the pass that verifies it draw the same numbers.
LODE_SHARED float gumbel_noise(uint64_t seed, int position, Token token) {
  const auto mix = [](uint64_t z) {  // the finaliser of SplitMix64
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  };
  const uint64_t place = static_cast<uint64_t>(position) << 32 | static_cast<uint32_t>(token);
  const uint64_t bits = mix(mix(seed + 0x9E3779B97F4A7C15) ^ place) >> 41;
  return -logf(-logf((static_cast<float>(bits) + 0.5F) * 0x1p-23F));
}

/// A drafted token, and its share of the softmax over the emittable tokens at temperature 1.
struct Proposal {
  Token token = kNoToken;
  float probability = 0;
};

}  // namespace lode
