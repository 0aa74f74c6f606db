#include "ops/host/top_k.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/portable.hpp"

namespace lode::host {
namespace {

/// An integer that orders as (score, -index) does, and gives NaNs a place too.
uint64_t rank_key(float score, size_t index) {
  const auto bits = bits_as<uint32_t>(score + 0.0F);  // -0 becomes +0
  const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(index);
}

}  // namespace

void top_k(Vector scores, std::span<int> best) {
  std::vector<uint64_t> keys(scores.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = rank_key(scores[i], i);
  const auto cut = keys.begin() + std::ssize(best);
  std::nth_element(keys.begin(), cut, keys.end(), std::greater());
  std::sort(keys.begin(), cut, std::greater());
  for (size_t i = 0; i < best.size(); ++i)
    best[i] = static_cast<int>(~static_cast<uint32_t>(keys[i]));
}

}  // namespace lode::host
