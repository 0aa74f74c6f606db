#include "engine/draft_policy.hpp"

#include <algorithm>

namespace lode {
namespace {

constexpr double kSmoothing = 1.0 / 32;  // the weight of one round in a running mean
constexpr double kPriorChance = 0.7;

// In every kTrialPeriod rounds, a few do one more or one less than seems best. Otherwise a steady
// choice would leave the costs of a row and of a step, and the gain of the next step, unknown.
constexpr int kTrialPeriod = 64;
constexpr int kStepTrials = 2;
constexpr int kRowTrials = 6;

}  // namespace

DraftPolicy::DraftPolicy(const DraftOptions& options, bool has_layer, const Acceptance& acceptance)
    : options_(options), has_layer_(has_layer), acceptance_(acceptance) {
  double chance = 1;
  for (StepGain& gain : step_gains_) {
    chance *= kPriorChance;
    gain.mean = std::max(chance - row_price(), 0.0);
  }
}

int DraftPolicy::max_drafts() const { return (adaptive() ? kMaxWindow : options_.window) - 1; }

double DraftPolicy::row_price() const {
  return adaptive() ? mean_tokens_ / mean_cost_ * cost_.row() : 0;
}

/// -1 for two rounds from `first_round` of the period, then +1 for two, and otherwise 0.
int DraftPolicy::trial(int first_round) const {
  const int64_t phase = rounds_ % kTrialPeriod - first_round;
  if (!adaptive() || phase < 0 || phase >= 4) return 0;
  return phase < 2 ? -1 : 1;
}

int DraftPolicy::steps() const {
  if (!has_layer_) return 0;
  if (!adaptive()) return max_drafts();
  const double price = mean_tokens_ / mean_cost_ * cost_.step();
  int steps = 0;
  while (steps < max_drafts() && step_gains_[steps].mean > price) ++steps;
  return std::clamp(steps + trial(kStepTrials), 0, max_drafts());
}

DraftPolicy::Offer DraftPolicy::appraise(const Guess& guess) const {
  Offer offer;
  double chance = 1;
  for (const Draft& draft : guess) {
    chance *= acceptance_.chance(draft);
    if (chance < row_price()) break;
    ++offer.count;
    offer.gain += chance - row_price();
  }
  return offer;
}

std::span<const Draft> DraftPolicy::choose(const Guesses& guesses) const {
  const Offer layer = appraise(guesses.layer);
  const Offer repeat = appraise(guesses.repeat);
  const bool repeats = guesses.layer.empty() || repeat.gain > layer.gain;
  const std::span<const Draft> guess = repeats ? guesses.repeat : guesses.layer;
  const int count = (repeats ? repeat.count : layer.count) + trial(kRowTrials);
  return guess.first(std::clamp(count, 0, static_cast<int>(guess.size())));
}

void DraftPolicy::observe(const Guess& proposed, int steps) {
  double chance = 1;
  for (int step = 0; step < steps; ++step) {
    chance *= step < std::ssize(proposed) ? acceptance_.chance(proposed[step]) : 0;
    // A step that is taken only in trials has few samples, so each must count for more.
    StepGain& gain = step_gains_[step];
    const auto age = static_cast<double>(std::clamp<int64_t>(rounds_ - gain.last_round, 1, 8));
    gain.mean += (std::max(chance - row_price(), 0.0) - gain.mean) * kSmoothing * age;
    gain.last_round = rounds_;
  }
}

void DraftPolicy::observe(const RoundRecord& round) {
  const double drafts = static_cast<double>(round.drafts) / round.streams;
  // The first round of a shape includes the backend's recording of it.
  const bool first = seen_.insert({round.drafts, round.steps}).second;
  if (!first) cost_.observe(drafts, round.steps, round.seconds);

  ++rounds_;
  const double weight = std::max(kSmoothing, 1.0 / static_cast<double>(rounds_ + 3));
  mean_tokens_ += (static_cast<double>(round.tokens) / round.streams - mean_tokens_) * weight;
  mean_cost_ += (cost_.predict(drafts, round.steps) - mean_cost_) * weight;
}

}  // namespace lode
