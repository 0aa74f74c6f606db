#include "gpu/on_card.hpp"
#include "support/folders.hpp"
#include "support/moved_state.hpp"
#include "support/tiny_model.hpp"

namespace lode::gpu {
namespace {

struct StateCase {
  std::string name;
  test::Arch arch;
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
  test::expect_moved_state_to_resume(model, *open_gpu(std::move(driver)), prompt);
}

INSTANTIATE_TEST_SUITE_P(, SavedState,
                         on_both_targets(std::vector<StateCase>{{"qwen4exp", test::Arch::kQwen4Exp},
                                                                {"llama", test::Arch::kLlama}}),
                         kCaseName);

}  // namespace
}  // namespace lode::gpu
