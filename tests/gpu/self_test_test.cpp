// The check that a card passes before it serves a model for the first time.
#include "model/self_test.hpp"

#include <gmock/gmock.h>

#include <cstdlib>

#include "gpu/on_card.hpp"
#include "model/logits.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace lode::gpu {
namespace {

using test::TinyModel;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// It has layers and tokens beyond the sample that is tested.
Model write_model(const test::TempFolder& folder) {
  TinyModel tiny = TinyModel::of(test::Arch::kQwen4Exp);
  tiny.type = WeightType::Q8_0;
  tiny.attention_interval = tiny.ngram_layer + 1;
  tiny.layers = tiny.attention_interval + 1;
  tiny.delta_value_heads = 2;
  tiny.vocabulary = 1280;
  setenv("XDG_STATE_HOME", (folder / "state").c_str(), /*overwrite=*/1);
  return Model(tiny.write(folder.path()), "");
}

struct Placement {
  std::string name;
  OffloadOptions offload;
};

using SelfTest = OnCard<Placement>;

TEST_P(SelfTest, PassesAndLeavesNoTrace) {
  const test::TempFolder folder;
  const Model model = write_model(folder);
  const auto device = open_gpu(std::move(driver));
  Runner runner(model, *device, {.context = 64, .all_logits = true, .offload = own_case().offload});
  const std::vector<Token> tokens = test::Random(1).tokens(3, test::kFirstPadding);
  const std::vector<float> before = all_logits(runner, tokens, {.window = 3});
  runner.restart(0);
  const int free_pages = runner.free_pages();

  require_sound_kernels(runner, *device);
  EXPECT_EQ(runner.free_pages(), free_pages);
  EXPECT_TRUE(all_logits(runner, tokens, {.window = 3}) == before);
}

INSTANTIATE_TEST_SUITE_P(, SelfTest,
                         on_both_targets(std::vector<Placement>{
                             {"resident", {}}, {"offloaded", {.cache_experts = 1}}}),
                         kCaseName);

void load_with_broken(const Model& model, std::string_view kernel) {
  const auto device = open_gpu(emulator::open_driver(kernel));
  Runner runner(model, *device, {.context = 64});
  require_sound_kernels(runner, *device);
}

TEST(BrokenKernel, IsRefusedUntilTheSameCodeHasPassed) {
  const test::TempFolder folder;
  const Model model = write_model(folder);
  for (const char* kernel :
       {"Multiply", "ProjectOne", "ProjectFour", "ProjectEight", "ExpertsUp"}) {
    EXPECT_THAT([&] { load_with_broken(model, kernel); },
                ThrowsMessage<Error>(HasSubstr("its answers would be wrong")))
        << kernel;
  }
  load_with_broken(model, "");
  EXPECT_NO_THROW(load_with_broken(model, "Multiply"));  // the emulator's fingerprint is fixed
}

}  // namespace
}  // namespace lode::gpu
