#include "engine/draft_policy.hpp"

#include <algorithm>

namespace lode {
namespace {

constexpr double kSmoothing = 1.0 / 32;  // the weight of one round in a running mean
constexpr size_t kRecentGuesses = 32;
constexpr Proposal kTypicalProposal{.token = 0, .probability = 0.7F};  // until there are real ones

// In every kTrialPeriod rounds, a few do one more or one less than seems best. Otherwise a steady
// choice would leave the costs of a row and of a step unknown.
constexpr int kTrialPeriod = 128;
constexpr double kTrialShare = 0.003;        // of the time, for the extra rows and steps
constexpr double kFewDrafts = 0.25;          // in a round
constexpr int kStepTrials = 0;               // so the first rounds time the model alone
constexpr int kRowTrials = kStepTrials + 1;  // when the extra step's draft is there to verify

}  // namespace

DraftPolicy::DraftPolicy(const DraftOptions& options, bool has_layer, const Acceptance& acceptance)
    : options_(options), has_layer_(has_layer), acceptance_(acceptance) {
  observe(guess_from_layer({&kTypicalProposal, 1}, 0), 1);
}

int DraftPolicy::max_drafts() const { return (adaptive() ? kMaxWindow : options_.window) - 1; }

/// Tokens for a unit of cost.
double DraftPolicy::yield() const {
  return mean_tokens_ / cost_.predict(mean_drafts_, mean_steps_);
}

double DraftPolicy::row_price() const { return adaptive() ? yield() * cost_.row() : 0; }

/// The mean over recent guesses. Steps beyond those that a guess took count as its average one.
double DraftPolicy::step_gain(int step) const {
  const double price = row_price();
  double gain = 0;
  for (const auto& [guess, steps] : recent_) {
    const int known = std::min(step + 1, steps);
    if (std::ssize(guess) < known) continue;
    double chance = 1;
    double sum = 0;
    for (const Draft& draft : std::span(guess).first(known)) {
      chance *= acceptance_.chance(draft);
      sum += acceptance_.chance(draft);
    }
    for (int i = known; i <= step; ++i) chance *= sum / known;
    gain += std::max(chance - price, 0.0);
  }
  return gain / static_cast<double>(recent_.size());
}

/// -1 for two rounds from `first_round` of the period, then +1 for two, and otherwise 0. Only
/// periods that can afford it try +1, and the first leaves that to the slow start.
int DraftPolicy::trial(int first_round) const {
  const int64_t phase = rounds_ % kTrialPeriod - first_round;
  if (!adaptive() || phase < 0 || phase >= 4) return 0;
  if (phase < 2) return -1;
  return last_trial_ > 0 && rounds_ - last_trial_ < kTrialPeriod ? 1 : 0;
}

/// Whether the period that begins now can afford to try one more.
bool DraftPolicy::affords_trial() const {
  const double cost = 2 * (cost_.row() + cost_.step()) / cost_.predict(mean_drafts_, mean_steps_);
  return last_trial_ == 0 || cost <= kTrialShare * static_cast<double>(rounds_ - last_trial_);
}

int DraftPolicy::steps() const {
  if (!has_layer_) return 0;
  if (!adaptive()) return max_drafts();
  const double price = yield() * cost_.step();
  int steps = 0;
  while (steps < reach_ && step_gain(steps) > price) ++steps;
  return std::clamp(steps + trial(kStepTrials), 0, max_drafts());
}

DraftPolicy::Offer DraftPolicy::appraise(const Guess& guess) const {
  Offer offer;
  double chance = 1;
  for (const Draft& draft : guess) {
    chance *= acceptance_.chance(draft);
    if (chance < row_price() || (adaptive() && offer.count == reach_)) break;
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
  if (steps == 0 || !adaptive()) return;
  if (recent_.size() == kRecentGuesses) recent_.pop_front();
  recent_.push_back({proposed, steps});
}

void DraftPolicy::observe(const RoundRecord& round) {
  const double drafts = static_cast<double>(round.drafts) / round.streams;
  // The faster of a shape's last two rounds is free of stalls, and of the backend's recording of
  // it.
  const auto [last, first] = last_seconds_.try_emplace({round.drafts, round.steps}, round.seconds);
  if (!first) cost_.observe(drafts, round.steps, std::min(last->second, round.seconds));
  last->second = round.seconds;
  // A slow start keeps the price of learning low: one more, once drafts have been timed and right.
  if (!first && round.tokens > round.streams) reach_ = std::min(reach_ + 1, max_drafts());

  if (++rounds_ % kTrialPeriod == 0 && affords_trial()) {
    last_trial_ = rounds_;
    // Without drafts their cost is old news, which a cold start or a stall may have made too high.
    if (mean_drafts_ < kFewDrafts) cost_.doubt();
  }
  const double weight = std::max(kSmoothing, 1.0 / static_cast<double>(rounds_ + 3));
  mean_tokens_ += (static_cast<double>(round.tokens) / round.streams - mean_tokens_) * weight;
  mean_drafts_ += (drafts - mean_drafts_) * weight;
  mean_steps_ += (round.steps - mean_steps_) * weight;
}

}  // namespace lode
