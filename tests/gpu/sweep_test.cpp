// A prompt that is read layer by layer gives the bytes of one that is read pass by pass.
#include <gmock/gmock.h>

#include <future>

#include "engine/scheduler.hpp"
#include "gpu/on_card.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace lode::gpu {
namespace {

struct SweepCase {
  std::string name;
};

class Sweeps : public OnCard<SweepCase> {
 protected:
  static constexpr int kPassRows = 64;
  static constexpr DraftOptions kWindowsOfThree{.window = 3, .min_repeat = 0};

  void SetUp() override {
    OnCard::SetUp();
    if (IsSkipped()) return;
    test::TinyModel tiny = test::TinyModel::of(test::Arch::kQwen4Exp);
    tiny.type = WeightType::Q4_0;
    tiny.layers = tiny.attention_interval = 3;
    tiny.width = 128;
    tiny.experts = 96;
    tiny.heads_per_ngram = 2;
    tiny.head_size = 64;
    tiny.query_heads = tiny.delta_value_heads = 2;
    tiny.kv_heads = tiny.delta_key_heads = 1;
    model.emplace(tiny.write(folder.path()), "");
    device = open_gpu(std::move(driver));
  }

  void load(const OffloadOptions& offload) {
    scheduler.reset();
    runner.emplace(*model, *device,
                   Demand{.context = 128, .slots = 2, .rows = kPassRows, .offload = offload});
    scheduler.emplace(*runner, kWindowsOfThree);
  }

  /// Hot enough for most drafts to be accepted.
  static Request request_of(int tokens, uint64_t seed) {
    Request request;
    request.prompt = test::Random(seed).tokens(tokens, test::kFirstPadding);
    request.sampling.temperature = 30;
    request.sampling.seed = seed;
    request.max_tokens = 3;
    return request;
  }

  /// The chances of the answer's tokens, which any change in the logits would move.
  std::vector<float> chances(Request request, Listener listener = {}) {
    std::vector<float> all;
    request.alternatives = 0;
    listener.on_odds = [&](const Odds& odds) { all.push_back(odds.picked.log_probability); };
    scheduler->generate(request, listener);
    return all;
  }

  test::TempFolder folder;
  std::optional<Model> model;
  std::unique_ptr<Device> device;
  std::optional<Runner> runner;
  std::optional<Scheduler> scheduler;
};

TEST_P(Sweeps, ContinueAnAnswerWhileAnotherRequestComesBetweenTheLayers) {
  const auto converse = [&](const OffloadOptions& offload) {
    load(offload);
    Request request = request_of(5, 1);
    request.prompt.append_range(scheduler->generate(request).tokens);
    request.prompt.append_range(request_of(kPassRows + 6, 2).prompt);

    std::future<std::vector<float>> other;
    std::vector<int> progress;
    Listener listener;
    listener.on_progress = [&](const PromptProgress& now) {
      EXPECT_GT(now.cached, 0);
      progress.push_back(now.processed);
      if (!other.valid())
        other = std::async(std::launch::async, [&] { return chances(request_of(4, 3)); });
      return true;
    };
    std::vector<float> all = chances(request, listener);
    all.append_range(other.get());
    EXPECT_TRUE(std::ranges::is_sorted(progress));
    EXPECT_EQ(progress.back(), std::ssize(request.prompt));
    return all;
  };
  const std::vector<float> expected = converse({});
  const size_t all = runner->plan().weight_bytes + runner->plan().working_bytes;
  EXPECT_EQ(converse({.cache_experts = 12, .ram_bytes = 1, .threads = 1}), expected);
  EXPECT_TRUE(runner->sweeps(kPassRows + 1));

  // With too little room, the prompt and the KV pages take the place of experts.
  EXPECT_EQ(
      converse({.vram_limit = Room::of(*device).driver_bytes + all - (1 << 20), .threads = 1}),
      expected);
  EXPECT_TRUE(runner->sweeps(kPassRows + 1));
  EXPECT_GT(runner->plan().capacity.lent_bytes, 0);
  EXPECT_EQ(runner->plan().first_slot, 0);
}

TEST_P(Sweeps, LeaveNothingBehindWhenCancelled) {
  load({.cache_experts = 12, .threads = 1});
  const Request brief = request_of(4, 1);
  const std::vector<float> expected = chances(brief);

  // A slot that kept its place would resume with only its first layers further on.
  Request start = request_of(3, 1);
  start.max_tokens = 1;
  scheduler->generate(start);
  Listener impatient;
  impatient.on_progress = [](const PromptProgress&) { return false; };
  EXPECT_EQ(scheduler->generate(request_of(kPassRows + 6, 1), impatient).finish,
            Finish::kCancelled);
  EXPECT_EQ(chances(brief), expected);
}

INSTANTIATE_TEST_SUITE_P(, Sweeps, on_both_targets(std::vector<SweepCase>{{"qwen4exp"}}),
                         kCaseName);

}  // namespace
}  // namespace lode::gpu
