// What transformers computes in float32 from the tiny models. tools/record_fixtures.py records it.
//
//     class Logits : public testing::TestWithParam<Fixture> {};
//     INSTANTIATE_TEST_SUITE_P(, Logits, testing::ValuesIn(fixtures()),
//                              testing::PrintToStringParamName());
//     TEST_P(Logits, MatchTransformers) {
//       const TempFolder folder;
//       const Oracle oracle = GetParam().oracle();
//       const auto logits = compute(GetParam().model.write(folder.path()), oracle.tokens);
//       EXPECT_TRUE(logits_match(logits, oracle.logits, oracle.vocabulary, Tolerance::kFloat32));
//     }
#pragma once

#include <ostream>

#include "support/tiny_model.hpp"

namespace lode::test {

/// The prompt has kTurnEnd and kEndOfText in its middle. No router or indexer decision of the main
/// model is close to a tie on it.
struct Oracle {
  int vocabulary = 0;
  std::vector<Token> tokens;
  std::vector<float> logits;        // row t is the output after token t
  std::vector<float> draft_logits;  // row t joins position t with token t+1; empty for llama
  std::vector<Token> greedy;        // the 32 tokens that follow; none is a tag or padding
};

struct Fixture {
  std::string name;
  TinyModel model;
  /// The folder of tests/data/oracle. Fixtures that store one model in different ways share it.
  std::string recording;

  Oracle oracle() const;
  friend std::ostream& operator<<(std::ostream& out, const Fixture& fixture) {
    return out << fixture.name;
  }
};

/// For each of qwen4exp, qwen35moe, qwen35 and llama:
///
///     ARCH            TinyModel::of(ARCH)
///     ARCH_outliers   the same function, with outliers
///     ARCH_merged     the same function in F16, merged, in three shards, the draft layer moved
///     ARCH_odd        another seed, and awkward widths and head counts, in F32
const std::vector<Fixture>& fixtures();
const Fixture& fixture(std::string_view name);

}  // namespace lode::test
