// The identity gate for offloading: logits are the same bytes wherever the experts are.
#include <gmock/gmock.h>

#include <cmath>
#include <ranges>
#include <thread>

#include "gpu/kernels/hand_over.hpp"
#include "gpu/on_card.hpp"
#include "memory/expert_tiers.hpp"
#include "model/logits.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace lode::gpu {
namespace {

using test::TinyModel;
using testing::HasSubstr;

struct ExpertCase {
  std::string name;
  WeightType type;
  int expert_width;
};

class Offloading : public OnCard<ExpertCase> {
 protected:
  void SetUp() override {
    OnCard::SetUp();
    if (IsSkipped()) return;
    TinyModel tiny = TinyModel::of(test::Arch::kQwen35Moe);
    tiny.type = own_case().type;
    tiny.expert_width = own_case().expert_width;
    tiny.layers = tiny.attention_interval = 2;
    tiny.delta_value_heads = 2;
    model.emplace(tiny.write(folder.path()), "");
    device = open_gpu(std::move(driver));
  }

  Demand demand(const OffloadOptions& options) const {
    Demand demand = logit_demand(tokens.size());
    demand.offload = options;
    return demand;
  }

  /// Of the prompt path, and of windows through the model and its draft layer.
  std::vector<uint32_t> logit_bits(Runner& runner) const {
    std::vector<uint32_t> bits;
    for (const LogitOptions& options : {LogitOptions{}, {.window = 3, .draft = true}}) {
      for (const float logit : all_logits(runner, tokens, options))
        bits.push_back(std::bit_cast<uint32_t>(logit));
    }
    return bits;
  }

  std::vector<uint32_t> resident_bits() {
    Runner runner(*model, *device, demand({}));
    EXPECT_FALSE(runner.plan().offloads());
    EXPECT_THAT(runner.expert_map().tiers, testing::Each(Tier::kVram));
    EXPECT_GT(runner.expert_map().in(Tier::kVram).experts, 0);
    return logit_bits(runner);
  }

  const std::vector<Token> tokens = test::Random(1).tokens(11, test::kFirstPadding);
  test::TempFolder folder;
  std::optional<Model> model;
  std::unique_ptr<Device> device;
};

TEST_P(Offloading, LogitsAreTheSameBytesWhereverTheExpertsAre) {
  const std::vector<uint32_t> expected = resident_bits();
  const auto traffic_with = [&](const char* name, const OffloadOptions& options) {
    Runner runner(*model, *device, demand(options));
    EXPECT_TRUE(logit_bits(runner) == expected) << name;
    return runner.expert_traffic();
  };
  const bool suits_cpu = type_info(own_case().type).quantised();

  const ExpertTraffic fetched = traffic_with("link", {.cache_experts = 1, .pcie_share = 1});
  EXPECT_GT(fetched.link_bytes, 0);
  EXPECT_EQ(fetched.cpu_bytes + fetched.prompt_cpu_bytes, 0);

  const ExpertTraffic computed =
      traffic_with("CPU", {.cache_experts = 1, .pcie_share = 0, .threads = 1});
  EXPECT_EQ(computed.cpu_bytes > 0, suits_cpu);
  EXPECT_EQ(computed.link_bytes == 0, suits_cpu);
  EXPECT_EQ(computed.prompt_cpu_bytes > 0, suits_cpu);

  const ExpertTraffic mixed =
      traffic_with("all", {.cache_experts = 12, .ram_bytes = 1, .pcie_share = 0.5F, .threads = 3});
  EXPECT_GT(mixed.hits, 0);
  EXPECT_GT(mixed.disk_bytes, 0);

  EXPECT_GT(traffic_with("by speed", {.cache_experts = 16, .mmap = true}).misses, 0);
  EXPECT_EQ(traffic_with("cached", {.cache_experts = 1000}).misses, 0);
}

INSTANTIATE_TEST_SUITE_P(, Offloading,
                         on_both_targets(std::vector<ExpertCase>{{"Q2_0", WeightType::Q2_0, 320},
                                                                 {"Q4_K", WeightType::Q4_K, 256},
                                                                 {"Q3_K", WeightType::Q3_K, 32},
                                                                 {"IQ3_S", WeightType::IQ3_S, 96},
                                                                 {"BF16", WeightType::BF16, 32}}),
                         kCaseName);

using NarrowDrafts = Offloading;

TEST_P(NarrowDrafts, ChangeOnlyTheDraftsAndThoseLittle) {
  const auto logits = [&](const Demand& wanted, bool draft) {
    Runner runner(*model, *device, wanted);
    EXPECT_EQ(runner.plan().narrows_draft, !wanted.prompt_drafts);
    return all_logits(runner, std::span(tokens).first(5), {.window = 2, .draft = draft});
  };
  Demand serving = demand({.cache_experts = 4, .ram_bytes = 1, .pcie_share = 0.5F});
  serving.prompt_drafts = false;
  EXPECT_EQ(logits(serving, false), logits(demand({}), false));

  const std::vector<float> narrow = logits(serving, true);
  double errors = 0;
  double squares = 0;
  for (const auto& [found, exact] : std::views::zip(narrow, logits(demand({}), true))) {
    errors += std::pow(found - exact, 2);
    squares += std::pow(exact, 2);
  }
  EXPECT_THAT(std::sqrt(errors / squares), testing::AllOf(testing::Gt(0), testing::Lt(0.1)));
}

INSTANTIATE_TEST_SUITE_P(, NarrowDrafts,
                         on_both_targets(std::vector<ExpertCase>{{"Q8_0", WeightType::Q8_0, 32}}),
                         kCaseName);

/// Runs `mishap` once, in the middle of a recorded pass.
class UnsteadySupply final : public ExpertSupply {
 public:
  UnsteadySupply(ExpertSupply& steady, std::function<void()> mishap)
      : steady_(steady), mishap_(std::move(mishap)) {}

  std::span<const ExpertStacks> layers() const override { return steady_.layers(); }
  std::span<const ExpertFetch> seed(int layer) override { return steady_.seed(layer); }
  void confine(size_t first, size_t end) override { steady_.confine(first, end); }
  void expect(int layer, Path path) override { steady_.expect(layer, path); }
  Placement place(int layer, Path path, std::span<const int32_t> choices,
                  const SweepStep& step) override {
    if (path == Path::kDecode && layer == 1 && ++windows_ == 2) mishap_();
    return steady_.place(layer, path, choices, step);
  }
  std::span<const ExpertFetch> fetch_ahead() override { return steady_.fetch_ahead(); }
  void compute(std::span<const CodeGroup> input, float* out) override {
    steady_.compute(input, out);
  }
  void observe_link(size_t bytes, double seconds) override { steady_.observe_link(bytes, seconds); }
  void forget() override { steady_.forget(); }

 private:
  ExpertSupply& steady_;
  std::function<void()> mishap_;
  int windows_ = 0;
};

class Mishaps : public Offloading {
 protected:
  /// Returns the error of the pass that meets the mishap.
  std::string recover_from(std::function<void()> mishap) {
    const Demand offloaded = demand({.cache_experts = 12, .pcie_share = 0.5F});
    Runner runner(*model, *device, offloaded);
    ExpertTiers tiers(model->experts(), model->shape(), runner.plan(), offloaded.offload, *device);
    UnsteadySupply supply(tiers, std::move(mishap));
    runner.backend().offload(supply);
    std::string error = test::refusal<Error>([&] { logit_bits(runner); });
    EXPECT_TRUE(logit_bits(runner) == resident_bits());
    return error;
  }
};

TEST_P(Mishaps, AFailedReadEndsOnlyItsOwnPass) {
  EXPECT_EQ(recover_from([] { fail("the disk is gone"); }), "the disk is gone");
}

TEST_P(Mishaps, TheCardGivesUpOnAHostThatStalls) {
  const auto stall = [] {
    std::this_thread::sleep_for(std::chrono::nanoseconds(3 * Turn::kPatience));
  };
  EXPECT_THAT(recover_from(stall), HasSubstr("waited 0.9 s for experts"));
}

INSTANTIATE_TEST_SUITE_P(, Mishaps,
                         on_both_targets(std::vector<ExpertCase>{{"Q4_0", WeightType::Q4_0, 32}}),
                         kCaseName);

}  // namespace
}  // namespace lode::gpu
