#include "ops/host/sampler.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <limits>

#include "ops/host/top_k.hpp"
#include "support/random.hpp"

namespace lode::host {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// The four steps of Sampler, to the letter.
Token pick_by_sorting(Vector logits, const Sampler& sampler, int position) {
  std::vector<float> kept(logits.begin(), logits.end());
  std::ranges::sort(kept, std::greater());
  const float largest = kept.front();
  const auto exponent = [&](float z) { return (z - largest) / sampler.temperature; };
  const auto cut_after = [&](size_t count) {
    std::erase_if(kept,
                  [last = kept[std::min(count, kept.size()) - 1]](float z) { return z < last; });
  };
  if (sampler.top_k > 0) cut_after(sampler.top_k);
  double wanted = 0;
  for (const float z : kept) wanted += double{sampler.top_p} * std::exp(exponent(z));
  size_t count = 0;
  do wanted -= std::exp(exponent(kept[count++]));
  while (count < kept.size() && wanted > 0);
  cut_after(count);
  std::erase_if(kept, [&](float z) { return std::exp(exponent(z)) < sampler.min_p; });

  Token winner = kNoToken;
  float best = -kInfinity;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    const float score = exponent(logits[token]) + gumbel_noise(sampler.seed, position, token);
    if (logits[token] >= kept.back() && score > best)
      std::tie(best, winner) = std::pair(score, token);
  }
  return winner;
}

TEST(Sampler, PicksWhatSortingPicks) {
  test::Random random(1);
  const auto one_of = [&](const auto&... values) {
    return std::array{values...}[random.below(sizeof...(values))];
  };
  for (int trial = 0; trial < 1500; ++trial) {
    const int size = trial % 300 == 0 ? 248'077 : one_of(1, 2, 17, 256, 257, 3000);
    std::vector<float> logits = random.normals(size, one_of(0.5F, 3.0F, 20.0F));
    if (random.below(2) == 0) {
      for (float& z : logits) z = std::round(z);  // ties
    }
    if (size > 1) logits[random.below(size)] = -kInfinity;
    const Sampler sampler{.temperature = one_of(0.05F, 0.7F, 1.0F, 4.0F),
                          .top_k = one_of(0, 0, 1, 5, 20, 1000),
                          .top_p = one_of(1.0F, 0.95F, 0.43F, 0.0F),
                          .min_p = one_of(0.0F, 0.0F, 0.05F, 1.0F),
                          .seed = random.bits()};
    ASSERT_EQ(pick_token(logits, {}, sampler, trial), pick_by_sorting(logits, sampler, trial))
        << "trial " << trial;
  }
}

TEST(Sampler, DrawsFromTheSoftmax) {
  constexpr int kDraws = 20'000;
  const std::vector<float> shares = {0.5F, 0.3F, 0.15F, 0.05F};
  std::vector<float> logits = shares;
  for (float& z : logits) z = 2 * std::log(z);
  std::vector<float> seen(shares.size());
  for (int position = 0; position < kDraws; ++position) {
    seen[pick_token(logits, {}, {.temperature = 2, .seed = 7}, position)] += 1.0F / kDraws;
  }
  EXPECT_THAT(seen, testing::Pointwise(testing::FloatNear(0.012F), shares));
}

TEST(Sampler, GreedyTakesTheLowerIdOfATie) {
  std::vector<float> logits(1000, -3);
  logits[999] = logits[300] = logits[700] = 5;
  EXPECT_EQ(pick_token(logits, {}, {}, 0), 300);
}

TEST(Sampler, PicksNothingFromARowThatIsNotFinite) {
  for (const Sampler& sampler : {Sampler(), Sampler{.temperature = 1, .top_k = 2}}) {
    EXPECT_EQ(pick_token(std::vector(600, -kInfinity), {}, sampler, 0), kNoToken);
    for (const float bad : {kNan, -kNan, kInfinity}) {
      for (const int place : {0, 255, 300, 599}) {
        std::vector<float> logits(600, 1);
        logits[place] = bad;
        EXPECT_EQ(pick_token(logits, {}, sampler, 0), kNoToken);
        EXPECT_EQ(propose_token(logits, sampler, 0).token, kNoToken);
      }
    }
  }
}

TEST(Sampler, AppliesAdjustmentsToEmittableTokens) {
  const std::vector<float> logits = {4, 3, -1};
  const auto pick = [&](const std::vector<Adjustment>& some) {
    return pick_token(logits, {some}, {}, 0);
  };
  EXPECT_EQ(pick({{.token = 0, .penalty = 2}}), 1);
  EXPECT_EQ(pick({{.token = 2, .bias = 6}}), 2);
  EXPECT_EQ(pick({{.token = 2, .penalty = 3, .bias = 6}}), 0);
  EXPECT_EQ(pick({{.token = 3, .bias = 100}}), 0);
}

TEST(Sampler, PicksOnlyWhatTheMaskAllowsWhateverTheBias) {
  std::vector<float> logits(70, 9);
  logits[33] = 1;
  logits[69] = 2;
  const auto mask = std::make_shared<TokenMask>(70);
  EXPECT_EQ(pick_token(logits, {.mask = mask}, {}, 0), kNoToken);
  mask->allow(33);
  mask->allow(69);
  EXPECT_EQ(pick_token(logits, {{{.token = 34, .bias = 100}}, mask}, {}, 0), 69);
  EXPECT_EQ(pick_token(logits, {{{.token = 33, .bias = 2}}, mask}, {}, 0), 33);
}

TEST(Sampler, ProposesWithTheShareAtTemperatureOne) {
  const std::vector<float> logits = {std::log(1.0F), std::log(6.0F), std::log(3.0F)};
  const Proposal proposal = propose_token(logits, {.temperature = 3, .top_k = 1}, 0);
  EXPECT_EQ(proposal.token, 1);
  EXPECT_NEAR(proposal.probability, 0.6, 1e-6);
}

TEST(TopK, OrdersByScoreAndThenByIndex) {
  std::vector<int> best(5);
  top_k(std::vector{-2.0F, -0.0F, 7.0F, 0.0F, -kInfinity, 7.0F, -1.0F}, best);
  EXPECT_THAT(best, testing::ElementsAre(2, 5, 1, 3, 6));
}

TEST(TopK, GivesDistinctIndicesForNans) {
  std::vector<int> best(4);
  top_k(std::vector{kNan, 1.0F, -kNan, kNan}, best);
  EXPECT_THAT(best, testing::UnorderedElementsAre(0, 1, 2, 3));
}

}  // namespace
}  // namespace lode::host
