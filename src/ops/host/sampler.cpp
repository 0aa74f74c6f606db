// One pass finds the largest logit of each run of tokens. Those maxima bound every cut from below,
// so that the rest of the work looks at few runs, and nothing is ever sorted.
#include "ops/host/sampler.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <vector>

namespace lode::host {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kRun = 256;

/// gumbel_noise lies between -2.9 and this.
constexpr float kLargestNoise = 16.7F;

/// A token with ln p below this can never win, and a million of them hold under 1e-7 of the total.
constexpr float kNegligible = -30;

struct Candidate {
  Token token = 0;
  float logit = 0;
  float weight = 0;  // p
};

Vector run_of(Vector logits, size_t run) {
  return logits.subspan(run * kRun, std::min(kRun, logits.size() - run * kRun));
}

/// NaN counts as +inf.
float largest_of(Vector logits) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> lanes{};
  lanes.fill(-kInfinity);
  const auto raise = [](float& largest, float z) {
    const float bounded = z < kInfinity ? z : kInfinity;
    largest = largest > bounded ? largest : bounded;
  };
  const size_t whole = logits.size() / kLanes * kLanes;
  for (size_t i = 0; i < whole; i += kLanes) {
#pragma GCC unroll 1  // as a loop it is vectorised
    for (size_t j = 0; j < kLanes; ++j) raise(lanes[j], logits[i + j]);
  }
  for (const float z : logits.subspan(whole)) raise(lanes[0], z);
  return std::ranges::max(lanes);
}

void apply_mask(const TokenMask& mask, std::span<float> logits) {
  constexpr size_t kBits = TokenMask::kWordBits;
  for (size_t first = 0; first < logits.size(); first += kBits) {
    const uint32_t word = mask.words()[first / kBits];
    const std::span some = logits.subspan(first, std::min(kBits, logits.size() - first));
    if (word == 0) {
      std::ranges::fill(some, -kInfinity);
    } else if (~word != 0) {
      for (size_t i = 0; i < some.size(); ++i)
        some[i] = (word >> i & 1) != 0 ? some[i] : -kInfinity;
    }
  }
}

class LogitRow {
 public:
  explicit LogitRow(Vector logits) : logits_(logits), maxima_(ceil_div(logits.size(), kRun)) {
    for (size_t run = 0; run < maxima_.size(); ++run)
      maxima_[run] = largest_of(run_of(logits, run));
    largest_ = largest_of(maxima_);
  }

  Token pick(const Sampler& sampler, int position) const {
    if (!std::isfinite(largest_)) return kNoToken;
    if (!(sampler.temperature > 0)) return at_least(largest_).front().token;

    const auto exponent = [&](float z) { return (z - largest_) / sampler.temperature; };
    std::vector<Candidate> kept = keep_top_k(sampler);
    if (sampler.top_p < 1 || sampler.min_p > 0) {
      for (Candidate& candidate : kept) candidate.weight = std::exp(exponent(candidate.logit));
    }
    const float cut = sampler.top_p < 1 ? top_p_cut(kept, sampler.top_p) : -kInfinity;

    Token winner = kNoToken;
    float best = -kInfinity;
    for (const auto& [token, logit, weight] : kept) {
      if (logit < cut || weight < std::min(sampler.min_p, 1.0F)) continue;
      if (exponent(logit) + kLargestNoise < best) continue;
      const float score = exponent(logit) + gumbel_noise(sampler.seed, position, token);
      if (score > best || (score == best && token < winner)) {
        best = score;
        winner = token;
      }
    }
    return winner;
  }

  float probability(Token token) const {
    double total = 0;
    for (const float z : logits_) {
      if (z - largest_ >= kNegligible) total += std::exp(z - largest_);
    }
    return static_cast<float>(std::exp(logits_[static_cast<size_t>(token)] - largest_) / total);
  }

 private:
  /// In the order of their ids.
  std::vector<Candidate> at_least(float floor) const {
    std::vector<Candidate> found;
    for (size_t run = 0; run < maxima_.size(); ++run) {
      if (maxima_[run] < floor) continue;
      auto token = static_cast<Token>(run * kRun);
      for (const float z : run_of(logits_, run)) {
        if (z >= floor) found.push_back({token, z});
        ++token;
      }
    }
    return found;
  }

  std::vector<Candidate> keep_top_k(const Sampler& sampler) const {
    const int k = sampler.top_k;
    float floor = largest_ + kNegligible * sampler.temperature;
    if (k > 0 && k <= std::ssize(maxima_)) {
      std::vector<float> maxima = maxima_;
      std::ranges::nth_element(maxima, maxima.begin() + (k - 1), std::greater());
      floor = std::max(floor, maxima.begin()[k - 1]);
    }
    std::vector<Candidate> kept = at_least(floor);
    if (k > 0 && k < std::ssize(kept)) {
      std::ranges::nth_element(kept, kept.begin() + (k - 1), std::greater(), &Candidate::logit);
      const float cut = kept.begin()[k - 1].logit;
      std::erase_if(kept, [&](const Candidate& candidate) { return candidate.logit < cut; });
    }
    return kept;
  }

  /// The logit of the last of the fewest largest candidates that hold `share` of the weight.
  /// Reorders the candidates.
  static float top_p_cut(std::span<Candidate> candidates, float share) {
    const auto weight_of = [](std::span<const Candidate> some) {
      double sum = 0;
      for (const Candidate& candidate : some) sum += candidate.weight;
      return sum;
    };
    double wanted = share * weight_of(candidates);
    while (candidates.size() > 1) {
      const auto half = std::ssize(candidates) / 2;
      std::ranges::nth_element(candidates, candidates.begin() + half, std::greater(),
                               &Candidate::logit);
      const std::span upper = candidates.first(static_cast<size_t>(half));
      if (const double held = weight_of(upper); held >= wanted) {
        candidates = upper;
      } else {
        wanted -= held;
        candidates = candidates.subspan(upper.size());
      }
    }
    return candidates.front().logit;
  }

  Vector logits_;
  std::vector<float> maxima_;  // of each run
  float largest_ = 0;
};

}  // namespace

Token pick_token(Vector logits, const Steering& steering, const Sampler& sampler, int position) {
  if (steering.empty()) return LogitRow(logits).pick(sampler, position);
  std::vector<float> adjusted(logits.begin(), logits.end());
  if (steering.mask) apply_mask(*steering.mask, adjusted);
  for (const Adjustment& adjustment : steering.adjustments) {
    const auto token = static_cast<size_t>(adjustment.token);
    if (token < adjusted.size()) adjusted[token] = adjustment(adjusted[token]);
  }
  return LogitRow(adjusted).pick(sampler, position);
}

Proposal propose_token(Vector logits, const Sampler& sampler, int position) {
  const LogitRow row(logits);
  const Token token = row.pick(sampler, position);
  return {token, token == kNoToken ? 0 : row.probability(token)};
}

}  // namespace lode::host
