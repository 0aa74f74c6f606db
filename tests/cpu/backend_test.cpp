// Whole models on the CPU, at every level of instructions that this processor has.
#include <gtest/gtest.h>

#include <algorithm>

#include "cpu/device.hpp"
#include "model/forward.hpp"
#include "model/logits.hpp"
#include "ops/reference.hpp"
#include "support/folders.hpp"
#include "support/oracle.hpp"
#include "support/random.hpp"
#include "support/tolerance.hpp"

namespace lode::cpu {
namespace {

using test::Arch;
using test::logits_match;
using test::Tolerance;

std::vector<float> logits_on(Device& device, const Model& model, std::span<const Token> tokens,
                             const LogitOptions& options = {}, int pass_rows = 0) {
  Runner runner(model, device, logit_demand(tokens.size(), pass_rows));
  return all_logits(runner, tokens, options);
}

class EveryLevel : public testing::TestWithParam<test::Fixture> {};
INSTANTIATE_TEST_SUITE_P(, EveryLevel, testing::ValuesIn(test::fixtures()),
                         testing::PrintToStringParamName());

TEST_P(EveryLevel, MatchesTransformers) {
  const test::TempFolder folder;
  const Model model(GetParam().model.write(folder.path()));
  const test::Oracle oracle = GetParam().oracle();
  for (const Level& level : supported_levels()) {
    EXPECT_TRUE(logits_match(logits_on(*open_cpu(2, level), model, oracle.tokens), oracle.logits,
                             oracle.vocabulary, Tolerance::kHalf))
        << level.name;
  }
}

/// Texts of several pages. The indexer's selection takes two, and starts to narrow in the second.
class LongText : public testing::TestWithParam<Arch> {
 protected:
  std::filesystem::path write(WeightType type) const {
    test::TinyModel tiny = test::TinyModel::of(GetParam());
    tiny.type = type;
    tiny.layers = tiny.attention_interval = tiny.ngram_layer + 1;
    tiny.indexer_budget = kPageSize + 32;
    return tiny.write(folder.path());
  }

  test::TempFolder folder;
  std::vector<Token> tokens = test::Random(4).tokens(2 * kPageSize + 21, test::kEndOfText);
};

INSTANTIATE_TEST_SUITE_P(, LongText, testing::Values(Arch::kQwen4Exp, Arch::kLlama),
                         [](const auto& test) {
                           return test::TinyModel::of(test.param).arch_name();
                         });

TEST_P(LongText, MatchesTheReference) {
  const Model model(write(WeightType::BF16));
  const int vocabulary = model.shape().vocabulary;
  const std::vector<float> expected = logits_on(*open_reference(2), model, tokens);
  for (const Level& level : supported_levels()) {
    const std::vector<float> actual = logits_on(*open_cpu(2, level), model, tokens);
    // The tolerance is statistical, so each page is held to it alone.
    for (size_t first = 0; first < actual.size(); first += kPageSize * vocabulary) {
      const size_t size = std::min<size_t>(kPageSize * vocabulary, actual.size() - first);
      EXPECT_TRUE(logits_match(std::span(actual).subspan(first, size),
                               std::span(expected).subspan(first, size), vocabulary,
                               Tolerance::kHalf))
          << level.name;
    }
  }
}

TEST_P(LongText, IsTheSameBytesForAnyThreadsWindowAndChunk) {
  const Model model(write(WeightType::Q4_0));
  for (const Level& level : supported_levels()) {
    SCOPED_TRACE(level.name);
    const std::vector<float> expected = logits_on(*open_cpu(1, level), model, tokens);
    EXPECT_TRUE(logits_on(*open_cpu(3, level), model, tokens, {}, 192) == expected);
    EXPECT_TRUE(logits_on(*open_cpu(2, level), model, tokens, {.window = 1}) == expected);
    EXPECT_TRUE(logits_on(*open_cpu(5, level), model, tokens, {.window = 7}) == expected);
  }
}

/// Blocks of four are gathered whole, and others cell by cell.
TEST(Indexer, BlocksOfTwoMatchTheReference) {
  const test::TempFolder folder;
  test::TinyFile file = test::TinyModel::of(Arch::kQwen4Exp).main_file();
  file.metadata.set_integers("qwen4exp.attention.compress_ratios", {0, 0, 0, 2});
  const Model model(file.write(folder / "model.gguf"));
  const std::vector<Token> tokens = test::Random(4).tokens(100, test::kEndOfText);
  EXPECT_TRUE(logits_match(logits_on(*open_cpu(2), model, tokens),
                           logits_on(*open_reference(2), model, tokens), model.shape().vocabulary,
                           Tolerance::kHalf));
}

/// Two sequences share each pass, so their pages interleave. Each window ends in some wrong tokens,
/// which are then given up.
void expect_resuming_changes_nothing(Device& device, const Model& model,
                                     std::span<const Token> text) {
  const int vocabulary = model.shape().vocabulary;
  const std::span<const Token> texts[] = {text, text.subspan(text.size() / 3)};
  const std::vector<float> expected[] = {logits_on(device, model, texts[0]),
                                         logits_on(device, model, texts[1])};
  Runner runner(model, device, {.context = static_cast<int>(text.size()) + kMaxWindow, .slots = 2});
  const Program program{.body = [&](Ops& ops) {
    forward(ops, runner.weights());
    ops.head(runner.weights().head, HeadRows::kAll);
  }};

  test::Random random(6);
  while (runner.sequence(1).position + kMaxWindow < std::ssize(texts[1])) {
    Rows rows[2];
    int kept[2];
    for (int slot = 0; slot < 2; ++slot) {
      Sequence& sequence = runner.sequence(slot);
      rows[slot] = {slot, 1 + random.below(kMaxWindow)};
      kept[slot] = 1 + random.below(rows[slot].count);
      sequence.tokens.assign(texts[slot].begin(),
                             texts[slot].begin() + sequence.position + kept[slot]);
      sequence.tokens.resize(sequence.position + rows[slot].count, random.below(vocabulary));
    }
    runner.run(Path::kDecode, rows, program);
    std::vector<float> logits((rows[0].count + rows[1].count) * vocabulary);
    runner.backend().copy_logits(logits);
    for (int slot = 0; slot < 2; ++slot) {
      int& position = runner.sequence(slot).position;
      const auto first = logits.begin() + slot * rows[0].count * vocabulary;
      ASSERT_TRUE(std::equal(first, first + kept[slot] * vocabulary,
                             expected[slot].begin() + position * vocabulary))
          << "slot " << slot << " at " << position;
      position += kept[slot];
    }
  }
}

TEST_P(LongText, ResumesAfterAnyRowBesideAnotherSequence) {
  const Model model(write(WeightType::Q2_0));
  expect_resuming_changes_nothing(*open_cpu(3), model, tokens);
  expect_resuming_changes_nothing(*open_reference(2), model, std::span(tokens).first(100));
}

}  // namespace
}  // namespace lode::cpu
