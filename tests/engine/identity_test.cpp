// The identity gate: the answer does not depend on the machinery.
#include <gmock/gmock.h>

#include <future>

#include "engine/on_device.hpp"
#include "engine/scheduler.hpp"
#include "model/logits.hpp"
#include "support/moved_state.hpp"
#include "support/random.hpp"
#include "text/grammar/reply.hpp"
#include "text/grammar/token_index.hpp"
#include "text/tokenizer.hpp"

namespace lode::test {
namespace {

bool same_bytes(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

/// Random weights draft badly, so two of these are made to accept drafts: the draft layer shares
/// the noise that dominates at a high temperature, and a text of two letters is full of repeats.
/// The prompts are past the indexer's budget, and the last one's answer crosses a page.
std::vector<Request> varied_requests() {
  Random random(7);
  std::vector<Request> requests(4);
  for (int length = 33; Request& request : requests) {
    request.prompt = random.tokens(length++, kEndOfText);
    request.max_tokens = 24;
    request.sampling.seed = random.bits();
    request.reuse_prefix = false;
  }
  requests[1].sampling.temperature = 8;
  requests[2].sampling.logit_bias = {{'a', 100}, {'b', 100}};

  requests[3].prompt = random.tokens(kPageSize - 10, kEndOfText);
  Sampling& everything = requests[3].sampling;
  everything.temperature = 6;
  everything.top_k = 280;
  everything.top_p = 0.97F;
  everything.min_p = 0.01F;
  everything.presence_penalty = 1;
  everything.frequency_penalty = 0.5F;
  everything.repetition_penalty = 1.2F;
  everything.penalty_window = 5;
  return requests;
}

class Identity : public OnDevice {
 protected:
  /// Quantised, so that the rounding of activations is part of what must not vary.
  std::filesystem::path write_model() const {
    TinyModel model = tiny();
    model.type = WeightType::Q4_0;
    return model.write(folder.path());
  }
};

TEST_P(Identity, LogitsAreTheSameBytesForEveryWindow) {
  const Model model(write_model());
  const std::vector<Token> tokens = Random(5).tokens(53, kFirstPadding);
  Runner runner(model, *device, logit_demand(tokens.size()));
  const std::vector<float> expected = all_logits(runner, tokens, {.window = 1});
  for (int window = 2; window <= kMaxWindow; ++window) {
    EXPECT_TRUE(same_bytes(all_logits(runner, tokens, {.window = window}), expected)) << window;
  }
}

TEST_P(Identity, LogitsAreTheSameBytesForEveryPromptPass) {
  const Model model(write_model());
  const std::vector<Token> tokens = Random(6).tokens(150, kFirstPadding);
  Runner whole(model, *device, logit_demand(tokens.size(), /*pass_rows=*/192));
  Runner pieces(model, *device, logit_demand(tokens.size(), /*pass_rows=*/64));
  EXPECT_TRUE(same_bytes(all_logits(whole, tokens), all_logits(pieces, tokens)));
}

TEST_P(Identity, LogitsAreTheSameBytesAfterTheStateHasMoved) {
  expect_moved_state_to_resume(Model(write_model(), ""), *device, kPageSize + 37);
}

TEST_P(Identity, IdsAreTheSameHoweverTheyAreDraftedAndBatched) {
  const std::vector<Request> requests = varied_requests();
  const std::filesystem::path path = write_model();
  const Model plain(path);
  const Model drafting(path, "");
  const Demand demand{.context = 2 * kPageSize, .slots = 3};
  Runner plain_runner(plain, *device, demand);
  Runner drafting_runner(drafting, *device, demand);

  std::vector<std::vector<Token>> expected;
  {
    Scheduler scheduler(plain_runner, {.window = 1});
    for (const Request& request : requests) expected.push_back(scheduler.generate(request).tokens);
  }

  // Returns how many drafts were accepted. Deferred requests run one after another.
  const auto check = [&](const char* name, Runner& runner, DraftOptions options, std::launch when) {
    Scheduler scheduler(runner, options);
    std::vector<std::future<Completion>> running;
    running.reserve(requests.size());
    for (const Request& request : requests) {
      running.push_back(std::async(when, [&] { return scheduler.generate(request); }));
    }
    int accepted = 0;
    for (size_t i = 0; i < running.size(); ++i) {
      const Completion completion = running[i].get();
      EXPECT_EQ(completion.tokens, expected[i]) << name << ", request " << i;
      accepted += completion.timings.drafts_accepted;
    }
    return accepted;
  };
  constexpr std::launch kAlone = std::launch::deferred;
  constexpr std::launch kBatched = std::launch::async;
  EXPECT_GT(check("lookup", plain_runner, {.window = 8, .min_repeat = 1}, kAlone), 0);
  EXPECT_GT(check("both, batched", drafting_runner, {.window = 3, .min_repeat = 2}, kBatched), 0);
  check("adaptive, batched", drafting_runner, {}, kBatched);
  if (drafting.draft_file() != nullptr) {
    EXPECT_GT(check("the draft layer", drafting_runner, {.window = 4, .min_repeat = 0}, kAlone), 5);
  }
}

TEST_P(Identity, IdsUnderAGrammarAreTheSameHoweverTheyAreDrafted) {
  const Model model(write_model(), "");
  const Tokenizer tokenizer(model.file());
  const grammar::TokenIndex index(tokenizer);
  // The prompt suggests drafts that the grammar allows, and others that it forbids.
  const std::string schema = R"({"type":"string","pattern":"^(ab[cd],){6}$"})";
  Request request{.prompt = tokenizer.encode(R"("abc,abc,abx,abd,abd,ab")"),
                  .sampling = {.temperature = 4, .seed = 3, .logit_bias = {{'x', 100}}},
                  .constraint = {{grammar::compile({.schema = {{"schema", schema}}}), &index}},
                  .stop_tokens = {kTurnEnd},
                  .reuse_prefix = false};
  Runner runner(model, *device, {.context = kPageSize});
  const Completion plain = Scheduler(runner, {.window = 1}).generate(request);
  EXPECT_THAT(tokenizer.decode(plain.tokens), testing::MatchesRegex("\"(ab[cd],){6}\""));
  EXPECT_EQ(plain.finish, Finish::kStop);

  const Completion drafted = Scheduler(runner, {.window = 8, .min_repeat = 1}).generate(request);
  EXPECT_EQ(drafted.tokens, plain.tokens);
  EXPECT_GT(drafted.timings.drafts_accepted, 0);
}

INSTANTIATE_TEST_SUITE_P(, Identity, device_cases({"qwen4exp", "qwen35moe", "qwen35", "llama"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lode::test
