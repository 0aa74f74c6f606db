// The parts of a round that need no model.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "engine/draft_policy.hpp"
#include "engine/page_ledger.hpp"
#include "engine/penalties.hpp"
#include "engine/prompt_pace.hpp"
#include "support/random.hpp"

namespace lode::test {
namespace {

TEST(Penalties, FollowTheWindowThroughPushesAndPops) {
  Sampling sampling;
  sampling.presence_penalty = 1;
  sampling.frequency_penalty = 0.25F;
  sampling.repetition_penalty = 2;
  sampling.logit_bias = {{0, 5}, {4, -3}, {11, 7}};
  Random random(1);
  for (const int window : {-1, 0, 1, 6}) {
    sampling.penalty_window = window;
    Penalties penalties(sampling);
    std::vector<Token> answer;
    for (int step = 0; step < 300; ++step) {
      if (!answer.empty() && random.below(3) == 0) {
        answer.pop_back();
        penalties.pop();
      } else {
        penalties.push(answer.emplace_back(random.below(10)));
      }

      std::vector<float> logits(12, 8);
      for (const Adjustment& each : penalties.adjustments())
        logits[each.token] = each(logits[each.token]);
      const auto recent =
          std::span(answer).last(std::min(answer.size(), static_cast<size_t>(window)));
      for (Token token = 0; token < 12; ++token) {
        const auto count = static_cast<float>(std::ranges::count(recent, token));
        const float bias = sampling.logit_bias.contains(token) ? sampling.logit_bias[token] : 0;
        ASSERT_EQ(logits[token], bias + (count > 0 ? 4 - 1 - count / 4 : 8));
      }
    }
  }
}

TEST(RepeatIndex, FindsTheLongestAndThenTheLatest) {
  Random random(2);
  RepeatIndex index(3);
  std::vector<Token> text;
  while (text.size() < 400) {
    for (const Token token : random.tokens(1 + random.below(3), 4)) text.push_back(token);
    Repeat expected;
    for (int end = 3; end < std::ssize(text); ++end) {
      int length = 0;
      while (length < end && text[end - 1 - length] == text[text.size() - 1 - length]) ++length;
      if (length >= std::max(3, expected.length)) expected = {end, length};
    }
    const Repeat found = index.find(text);
    ASSERT_EQ(std::pair(found.next, found.length), std::pair(expected.next, expected.length));
  }
}

TEST(Guess, DraftsFromEveryTokenSoonAfterRareOnesSetIn) {
  constexpr Token kCommon = 1000;
  std::vector<Token> text = Random(3).tokens(500, kCommon);
  for (size_t i = 0; i < text.size(); i += 50) text[i] = kCommon;
  EXPECT_TRUE(keeps_to_common_tokens(text, kCommon));
  text.insert(text.end(), 8, kCommon + 5);
  EXPECT_FALSE(keeps_to_common_tokens(text, kCommon));
  text.insert(text.end(), 128, 7);
  EXPECT_TRUE(keeps_to_common_tokens(text, kCommon));
}

TEST(Guess, ContinuesAShortPeriodPastTheEnd) {
  const std::vector<Token> text{9, 1, 2, 1, 2, 1};
  std::vector<Token> tokens;
  for (const Draft& draft : guess_from_repeat(text, RepeatIndex(3).find(text), 5)) {
    tokens.push_back(draft.token);
  }
  EXPECT_EQ(tokens, (std::vector<Token>{2, 1, 2, 1, 2}));
  EXPECT_TRUE(guess_from_repeat(text, RepeatIndex(0).find(text), 5).empty());
}

TEST(Guess, EndsAtTheFirstUnlikelyOrBrokenProposal) {
  using Proposals = std::vector<Proposal>;
  EXPECT_EQ(guess_from_layer(Proposals{{1, 1}, {2, 0.4F}, {3, 0.9F}}, 0.5F).size(), 1);
  EXPECT_EQ(guess_from_layer(Proposals{{1, 0}, {2, 0}, {kNoToken, 0}}, 0).size(), 2);
  EXPECT_EQ(guess_from_layer(Proposals{{1, NAN}}, 0).size(), 0);
}

/// A device on which a round without drafts takes one second, and a draft layer that is sure of
/// every draft and right with a fixed chance.
struct World {
  double row_cost, step_cost, chance;
  int cold_rounds = 0;  // at the start, in which any drafting takes three times as long

  /// Tokens a second, with noisy times and an occasional stall.
  double speed(const DraftOptions& options, int rounds = 4000) const {
    Random random(3);
    Acceptance acceptance;
    DraftPolicy policy(options, /*has_layer=*/true, acceptance);
    Guesses guesses;
    double tokens = 0;
    double seconds = 0;
    for (int i = 0; i < rounds; ++i) {
      RoundRecord round{.drafts = static_cast<int>(policy.choose(guesses).size()),
                        .steps = policy.steps()};
      std::vector<Token> truth{random.uniform() < chance ? 1 : 0};
      while (truth.back() == 1 && std::ssize(truth) <= round.drafts) {
        truth.push_back(random.uniform() < chance ? 1 : 0);
      }
      acceptance.learn(guesses.layer, truth);
      guesses.layer = guess_from_layer(std::vector<Proposal>(round.steps, {1, 0.9F}), 0);
      policy.observe(guesses.layer, round.steps);

      const double cost = 1 + row_cost * round.drafts + step_cost * round.steps;
      round.tokens = static_cast<int>(truth.size());
      round.seconds = cost * (random.below(50) == 0 ? 10 : 1 + 0.04 * random.normal());
      if (i < cold_rounds && round.steps + round.drafts > 0) round.seconds *= 3;
      policy.observe(round);
      tokens += round.tokens;
      seconds += cost;
    }
    return tokens / seconds;
  }
};

TEST(DraftPolicy, ComesCloseToTheBestFixedWindow) {
  for (const World world : {World{0.1, 0.09, 0.75}, World{0.02, 0.02, 0.95}, World{0.4, 0.25, 0.8},
                            World{0.1, 0.09, 0.05}, World{1, 0.3, 0.75}}) {
    double best = 0;
    for (int window = 1; window <= kMaxWindow; ++window) {
      best = std::max(best, world.speed({.window = window}));
    }
    EXPECT_GT(world.speed({}), 0.96 * best) << world.row_cost << ", " << world.chance;
  }
}

/// Finding out that drafts do not pay costs a few rounds at the start, and next to nothing later.
TEST(DraftPolicy, NeverSlowsARequest) {
  for (const double row_cost : {0.02, 0.1, 0.4, 1.0}) {
    for (const double step_cost : {0.02, 0.1, 0.5}) {
      for (const double chance : {0.0, 0.1, 0.3, 0.6}) {
        const World world{row_cost, step_cost, chance};
        SCOPED_TRACE(testing::Message() << row_cost << ", " << step_cost << ", " << chance);
        EXPECT_GT(world.speed({}, 256), 0.97);
        EXPECT_GT(world.speed({}), 0.994);
      }
    }
  }
}

TEST(DraftPolicy, RecoversFromAColdStart) {
  const World warm{0.1, 0.09, 0.75};
  const World cold{0.1, 0.09, 0.75, /*cold_rounds=*/10};
  EXPECT_GT(cold.speed({}, 1000), 0.9 * warm.speed({}, 1000));
}

TEST(PromptPace, KeepsPassesBriefAndAlignedAndLeavesTimeToDecode) {
  PromptPace pace;
  int position = 7;
  for (const int rate : {30'000, 10'000, 5000}) {
    double seconds = 0;
    for (int pass = 0; pass < 3; ++pass) {
      const int rows = pace.rows(position, 16384);
      position += rows;
      EXPECT_EQ(position % 64, 0);
      seconds = static_cast<double>(rows) / rate;
      pace.after_pass(rows, seconds);
    }
    EXPECT_NEAR(seconds, 0.33, 0.02);
  }
  EXPECT_EQ(pace.rows(position, 100), 100);
  EXPECT_TRUE(pace.may_read(100));
  pace.after_round(0.1);
  EXPECT_FALSE(pace.may_read(5000));
  pace.after_round(0.1);
  EXPECT_TRUE(pace.may_read(5000));
}

TEST(PageLedger, NeverOverdrawsAndAlwaysLetsOneRequestGoOn) {
  constexpr int kPages = 24;
  Random random(4);
  PageLedger ledger(4, kPages);
  std::vector<PageLedger::Claim> claims(4);
  int waits = 0;
  int finished = 0;
  for (int round = 0; round < 3000; ++round) {
    bool moved = false;
    for (int slot = 0; auto& claim : claims) {
      const PageLedger::Claim wish{1 + random.below(3), 4 + random.below(kPages - 3)};
      if (claim.most == 0 && ledger.admits(wish)) {
        ledger.open(slot, claim = wish);
        moved = true;
      } else if (claim.most > 0 && claim.granted == claim.most) {
        ledger.close(slot);
        claim = {};
        moved = ++finished > 0;
      } else if (claim.most > 0) {
        const bool granted = ledger.grant(slot, claim.granted + 1);
        ++(granted ? claim.granted : waits);
        moved |= granted;
      }
      int held = 0;
      for (const auto& each : claims) held += each.granted;
      ASSERT_LE(held, kPages);
      ++slot;
    }
    ASSERT_TRUE(moved);
  }
  EXPECT_GT(waits, 100);
  EXPECT_GT(finished, 100);
}

TEST(PageLedger, ARequestWithoutALimitLeavesRoomForOthers) {
  PageLedger ledger(2, /*pages=*/100);
  ledger.open(0, {.granted = 30, .most = 100});
  EXPECT_TRUE(ledger.admits({.granted = 1, .most = 70}));
  EXPECT_FALSE(ledger.admits({.granted = 1, .most = 71}));
}

TEST(DraftPolicy, TakesTheSourceThatPromisesMore) {
  const Acceptance acceptance;
  const DraftPolicy policy({}, /*has_layer=*/true, acceptance);
  const std::vector<Token> text(100, 5);
  const Guess layer = guess_from_layer(std::vector<Proposal>(3, {1, 0.8F}), 0);
  const auto first = [&](int length) {
    const Guesses guesses{layer, guess_from_repeat(text, {.next = 70, .length = length}, 7)};
    return policy.choose(guesses).front().token;
  };
  EXPECT_EQ(first(3), 1);
  EXPECT_EQ(first(40), 5);
}

}  // namespace
}  // namespace lode::test
