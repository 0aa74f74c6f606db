#include "gpu/on_card.hpp"
#include "support/folders.hpp"
#include "support/moved_state.hpp"
#include "support/tiny_model.hpp"

namespace lode::gpu {
namespace {

struct StateCase {
  std::string name;
  test::Arch arch;
  OffloadOptions offload{};  // of the backend that it moves to
};

using SavedState = OnCard<StateCase>;

TEST_P(SavedState, ResumesElsewhereWithTheSameBytes) {
  test::TinyModel tiny = test::TinyModel::of(own_case().arch);
  tiny.layers = tiny.attention_interval = 2;
  tiny.delta_value_heads = 2;
  const test::TempFolder folder;
  const Model model(tiny.write(folder.path()), "");
  // Either is past the indexer's budget, and leaves a block open.
  const int prompt = emulated() ? 37 : kPageSize + 37;
  test::expect_moved_state_to_resume(model, *open_gpu(std::move(driver)), prompt,
                                     own_case().offload);
}

/// These name the folder of a user's saved conversations.
TEST(SavedPages, KeepTheirFormat) {
  test::TinyModel tiny = test::TinyModel::of(test::Arch::kQwen4Exp);
  tiny.draft = test::Draft::kNone;
  const test::TempFolder folder;
  const Model model(tiny.write(folder.path()), "");
  const auto device = open_gpu(emulator::open_driver());
  const auto format_with = [&](KvType kv) {
    const StateMap map =
        device->open(model.shape(), {.context = 1, .pages = 1, .rows = kMaxWindow, .kv = kv})
            ->state_map();
    return map.format + ": " + map.pages.layout();
  };
  EXPECT_EQ(format_with(kKvFp16), "GPU 1, binary16 KV: 262144 262144 2048 16384 ");
  EXPECT_EQ(format_with(kKvK8V4),
            "GPU 1, mixed 8-bit K and 4-bit V: 131072 65536 2048 2048 16384 ");
}

INSTANTIATE_TEST_SUITE_P(, SavedState,
                         on_both_targets(std::vector<StateCase>{
                             {"qwen4exp", test::Arch::kQwen4Exp},
                             {"llama", test::Arch::kLlama},
                             {"to_far_pages",
                              test::Arch::kQwen4Exp,
                              {.cache_experts = 1, .kv_resident = 1, .threads = 1}}}),
                         kCaseName);

}  // namespace
}  // namespace lode::gpu
