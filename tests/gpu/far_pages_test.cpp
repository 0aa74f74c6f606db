// Who gets the pages that lie on the card. attention_test.cpp has the arithmetic on far ones.
#include <gtest/gtest.h>

#include "engine/slots.hpp"
#include "gpu/device.hpp"
#include "gpu/emulator/driver.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace lode::gpu {
namespace {

/// Two slots, of whose pages only the first is near.
class NearPages : public testing::Test {
 protected:
  struct Turn {
    int page, cached_tokens;
    bool operator==(const Turn&) const = default;
  };

  /// Takes a slot through a request without computing anything.
  Turn converse(Slots& slots, uint64_t subject, int tokens) {
    Request request;
    request.prompt = test::Random(subject).tokens(tokens, test::kFirstPadding);
    Timings timings;
    const int slot = slots.acquire(request, timings);
    Sequence& sequence = runner.sequence(slot);
    const Rows rows = {slot, sequence.unread()};
    slots.before_pass({&rows, 1});
    sequence.position = tokens;
    slots.release(slot, SlotOutcome::kComplete);
    return {sequence.pages.front(), timings.cached_tokens};
  }

  test::TempFolder folder;
  Model model{test::TinyModel::of(test::Arch::kQwen4Exp).write(folder.path()), ""};
  std::unique_ptr<Device> device = open_gpu(emulator::open_driver());
  Runner runner{model,
                *device,
                {.context = 128,
                 .slots = 2,
                 .offload = {.cache_experts = 1, .kv_resident = 1, .threads = 1}}};
};

TEST_F(NearPages, GoToTheLiveConversationWhileTheCacheKeepsTheIdleOne) {
  ConversationCache cache(runner, *device, {.ram_bytes = size_t{64} << 20, .folder = {}});
  Slots slots(runner, &cache);
  EXPECT_EQ(converse(slots, 1, 100), (Turn{0, 0}));
  EXPECT_EQ(converse(slots, 2, 100), (Turn{0, 0}));
  EXPECT_EQ(converse(slots, 1, 110), (Turn{0, 100}));
}

TEST_F(NearPages, StayWithAnIdleConversationThatNoCacheWouldKeep) {
  Slots slots(runner, nullptr);
  EXPECT_EQ(converse(slots, 1, 100), (Turn{0, 0}));
  EXPECT_EQ(converse(slots, 2, 100), (Turn{1, 0}));
  EXPECT_EQ(converse(slots, 1, 110), (Turn{0, 100}));
}

}  // namespace
}  // namespace lode::gpu
