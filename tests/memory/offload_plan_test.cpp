// Plans for a model of Flash-Next's size on the machines that people own.
#include <gmock/gmock.h>

#include "memory/fake_card.hpp"
#include "memory/plan.hpp"
#include "support/errors.hpp"

namespace lode::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using enum WeightType;

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGiB = size_t{1} << 30;
constexpr size_t kDriverBytes = 500 * kMiB;
constexpr size_t kDenseBytes = 3500 * kMiB;

/// With a draft layer of Q8_0.
Footprint flash_next(WeightType gate, WeightType down) {
  Footprint model{.shape = {.width = 2560, .experts = {512, 10, 640}},
                  .trained_context = 262144,
                  .weight_bytes = kDenseBytes,
                  .has_draft_layer = true};
  for (int layer = 0; layer <= 48; ++layer) {
    const MatrixStack in{{nullptr, layer < 48 ? gate : Q8_0, 640, 2560}};
    const MatrixStack out{{nullptr, layer < 48 ? down : Q8_0, 2560, 640}};
    model.experts.push_back(ExpertSize::of({in, in, out}, FakeCard()));
    model.weight_bytes += 512 * model.experts.back().on_card;
  }
  return model;
}

/// The system and its desktop have taken some of each.
Room machine(size_t vram_gib, size_t ram_gib) {
  return {vram_gib * kGiB - kDriverBytes - 300 * kMiB, kDriverBytes, (ram_gib - 3) * kGiB};
}

/// As for serving.
Plan plan(const Footprint& model, const Room& room, const OffloadOptions& options = {}) {
  return make_plan(model, {.slots = 0, .prompt_drafts = false, .offload = options}, FakeCard(),
                   room);
}

TEST(OffloadPlan, FitsEveryMachineAndUsesWhatItHas) {
  for (const Footprint& model :
       {flash_next(Q2_0, Q2_0), flash_next(IQ3_S, IQ4_NL), flash_next(Q4_K, Q5_1)}) {
    for (const size_t ram_gib : {16, 24, 32, 48, 64, 96, 128}) {
      double on_card = 0;
      for (const size_t vram_gib : {8, 10, 12, 16, 24, 32, 48, 80, 96}) {
        SCOPED_TRACE(fmt::format("{} GiB of VRAM, {} of RAM", vram_gib, ram_gib));
        const Room room = machine(vram_gib, ram_gib);
        const Plan chosen = plan(model, room);
        const size_t taken = chosen.weight_bytes + chosen.working_bytes;
        EXPECT_LE(taken, room.device_bytes);
        EXPECT_GE(chosen.context, vram_gib > 8 ? kUsefulContext : 4096);
        EXPECT_GE(ExpertShares::of(model, chosen).on_card, on_card);
        on_card = ExpertShares::of(model, chosen).on_card;
        EXPECT_EQ(chosen.offloads(), model.weight_bytes + 2 * kGiB > room.device_bytes);
        if (!chosen.offloads()) continue;

        EXPECT_NEAR(room.device_bytes - taken, 512 * kMiB, kMiB);
        EXPECT_GE(chosen.capacity.expert_bytes, 512 * model.experts[0].on_card);
        EXPECT_GE(chosen.capacity.expert_bytes,
                  chosen.layer_bytes + FakeCard().prompt_bytes(model.shape, chosen.capacity));
        EXPECT_GE(chosen.capacity.sweep_rows, vram_gib > 8 ? 8192 : 0);
        const ExpertRam& ram = chosen.expert_ram;
        EXPECT_GE(ram.bytes, 512 * model.experts[0].in_ram(ram.packing));
        EXPECT_LE(ram.bytes + kProcessRamBytes, room.ram_bytes);
        EXPECT_TRUE(ram.holds_all || ram.bytes + 5 * kGiB > room.ram_bytes);
        EXPECT_EQ(ram.packing == Packing::kTight, ram.holds_all);
      }
    }
  }
}

class SmallestQuantisation : public testing::Test {
 protected:
  Footprint model = flash_next(Q2_0, Q2_0);
};

TEST_F(SmallestQuantisation, StaysWithinAVramLimitWithTheDriver) {
  for (const size_t limit : {7000 * kMiB, 11500 * kMiB, 23500 * kMiB}) {
    const Plan chosen = plan(model, machine(80, 128), {.vram_limit = limit});
    const size_t taken = kDriverBytes + chosen.weight_bytes + chosen.working_bytes;
    EXPECT_LE(taken, limit);
    EXPECT_GT(taken, limit - kMiB);
  }
}

TEST_F(SmallestQuantisation, TakesLongPassesOnlyWhereTheyBorrowOrAreAskedFor) {
  EXPECT_EQ(plan(model, machine(80, 128)).capacity.rows, 2048);
  EXPECT_EQ(plan(model, machine(24, 128)).capacity.rows, 4096);
  EXPECT_EQ(make_plan(model, {.rows = 4096}, FakeCard(), machine(80, 128)).capacity.rows, 4096);
}

TEST_F(SmallestQuantisation, ClampsWhatTheMachineLacks) {
  const Room room = machine(12, 32);
  const Plan chosen = plan(model, room, {.cache_experts = 20'000, .ram_bytes = 100 * kGiB});
  EXPECT_EQ(chosen.capacity.expert_bytes, plan(model, room).capacity.expert_bytes);
  EXPECT_EQ(chosen.expert_ram.bytes, room.ram_bytes - kProcessRamBytes);
}

TEST_F(SmallestQuantisation, KeepsToARamBudget) {
  const Room room = machine(12, 128);
  EXPECT_EQ(plan(model, room, {.ram_bytes = 6 * kGiB}).expert_ram.bytes, 6 * kGiB);
  for (const OffloadOptions& least : {OffloadOptions{.ram_bytes = 1}, {.mmap = true}}) {
    const ExpertRam ram = plan(model, room, least).expert_ram;
    EXPECT_EQ(ram.bytes, ram.pass_bytes);
    EXPECT_LT(ram.bytes, 512 * model.experts.back().in_ram(ram.packing));
  }
}

TEST_F(SmallestQuantisation, KeepsTheFarPartOfALongContextInRam) {
  model.shape.attention = {.layers = 13, .query_heads = 24, .kv_heads = 2, .head_size = 256};
  model.shape.indexer = {.heads = 4, .head_size = 128, .block_size = 4, .budget = 2048};
  const auto plan_for = [&](int context, size_t ram_gib, std::optional<int> resident = {}) {
    return make_plan(model, {.context = context, .offload = {.kv_resident = resident}}, FakeCard(),
                     machine(24, ram_gib));
  };
  const auto near_tokens = [](const Plan& chosen) {
    return (chosen.capacity.pages - chosen.capacity.far_pages) * kPageSize;
  };
  EXPECT_EQ(plan_for(0, 32).capacity.far_pages, 0);
  EXPECT_EQ(plan_for(262144, 32, 0).kv_ram_bytes, 0);
  EXPECT_EQ(near_tokens(plan_for(262144, 32, 8192)), 8192 + kPageSize);

  const Plan chosen = plan_for(262144, 32);
  EXPECT_NEAR(near_tokens(chosen), 190'000, 10'000);  // a quarter of 20 GiB, at 27 KiB a token
  const size_t token_bytes = chosen.kv_ram_bytes / (262144 - near_tokens(chosen));
  EXPECT_NEAR(token_bytes, 12 * 2048, 300);
  EXPECT_NEAR(plan_for(262144, 32, 0).expert_ram.bytes - chosen.expert_ram.bytes,
              chosen.kv_ram_bytes, kMiB);
  EXPECT_THAT(refusal([&] { plan_for(262144, 8, 8192); }),
              AllOf(HasSubstr("KV cache needs 5.8 GiB of RAM"), HasSubstr("--max-context")));

  model.shape.indexer = {};
  EXPECT_EQ(plan_for(262144, 32).capacity.far_pages, 0);
}

TEST_F(SmallestQuantisation, IsRefusedWithTheNumbers) {
  EXPECT_THAT(refusal([&] { plan(model, machine(12, 64), {.vram_limit = 3500 * kMiB}); }),
              AllOf(HasSubstr("with the fewest experts"), HasSubstr("2.9 GiB free"),
                    HasSubstr("--vram-limit-mib")));
  EXPECT_THAT(refusal([&] { plan(model, {12 * kGiB, 0, 100 * kMiB}); }),
              AllOf(HasSubstr("of RAM"), HasSubstr("100.0 MiB is free")));
}

}  // namespace
}  // namespace lode::test
