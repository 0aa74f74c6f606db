#include "engine/guess.hpp"

#include <algorithm>
#include <bit>

#include "model/image.hpp"

namespace lode {
namespace {

constexpr double kPriorSamples = 3;
constexpr double kMemorySamples = 48;
constexpr std::array<double, Acceptance::kRepeatKinds> kRepeatPriors{0.25, 0.45, 0.65, 0.8, 0.9};

int layer_kind(float probability) {
  return std::min(static_cast<int>(probability * Acceptance::kLayerKinds),
                  Acceptance::kLayerKinds - 1);
}

int repeat_kind(int length) {
  const auto octave = static_cast<int>(std::bit_width(static_cast<unsigned>(length) / 4));
  return Acceptance::kLayerKinds + std::min(octave, Acceptance::kRepeatKinds - 1);
}

}  // namespace

Guess guess_from_layer(std::span<const Proposal> proposals, float min_probability) {
  Guess guess;
  for (const Proposal& proposal : proposals) {
    const bool likely = proposal.probability >= min_probability;  // which NaN is not
    if (proposal.token == kNoToken || !likely) break;
    guess.push_back({proposal.token, layer_kind(proposal.probability)});
  }
  return guess;
}

Guess guess_from_repeat(std::span<const Token> text, Repeat repeat, int count) {
  Guess guess;
  const std::span<const Token> period = text.subspan(repeat.next);
  for (int i = 0; repeat.length > 0 && i < count; ++i) {
    const Token token = period[i % period.size()];
    if (is_image_id(token)) break;
    guess.push_back({token, repeat_kind(repeat.length + i)});
  }
  return guess;
}

bool keeps_to_common_tokens(std::span<const Token> text, int common) {
  // The three quarters of the head that are spared take about a twelfth of a round.
  constexpr size_t kRecent = 128;
  constexpr int kTokensForARareOne = 16;
  const auto recent = text.last(std::min(text.size(), kRecent));
  const auto rare = std::ranges::count_if(recent, [&](Token token) { return token >= common; });
  return rare * kTokensForARareOne < std::ssize(recent);
}

Acceptance::Acceptance() {
  for (int kind = 0; kind < kLayerKinds; ++kind) {
    rates_[kind] = {(kind + 0.5) / kLayerKinds, kPriorSamples};
  }
  for (int kind = 0; kind < kRepeatKinds; ++kind) {
    rates_[kLayerKinds + kind] = {kRepeatPriors[kind], kPriorSamples};
  }
}

double Acceptance::chance(const Draft& draft) const { return rates_[draft.kind].mean; }

void Acceptance::learn(const Guess& guess, std::span<const Token> truth) {
  for (size_t i = 0; i < std::min(guess.size(), truth.size()); ++i) {
    const bool right = guess[i].token == truth[i];
    Rate& rate = rates_[guess[i].kind];
    rate.samples = std::min(rate.samples + 1, kMemorySamples);
    rate.mean += ((right ? 1 : 0) - rate.mean) / rate.samples;
    if (!right) return;
  }
}

}  // namespace lode
