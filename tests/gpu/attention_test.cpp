// Attention by itself: each kernel, KV type and place of the pages.
#include "gpu/on_card.hpp"
#include "ops/reference.hpp"
#include "support/attention_rig.hpp"

namespace lode::gpu {
namespace {

using test::AttentionCase;
using test::AttentionRig;

/// A whole prompt has rows enough for wide blocks on the emulator, and its thirds have not. With an
/// indexer, its rows first attend to all keys, then mask them, and then gather them.
std::vector<AttentionCase> short_cases() {
  return {{"dense", 6, 2, 64, 0, kKvFp16, 150, 140},
          {"dense_int8", 18, 1, 128, 0, kKvInt8, 20, 45},
          {"dense_q4", 16, 2, 64, 0, kKvQ4, 0, 50},
          {"sparse", 24, 2, 64, 32, kKvFp16, 10, 70},
          {"sparse_k8v4", 4, 1, 256, 144, kKvK8V4, 280, 16},
          {"decoded_as_selection_starts", 4, 2, 128, 32, kKvFp16, 0, 26}};
}

/// The published shapes, which the emulator would take hours over.
std::vector<AttentionCase> long_cases() {
  return {{"long_dense", 16, 2, 256, 0, kKvFp16, 66000, 600},
          {"long_dense_q4", 16, 2, 256, 0, kKvQ4, 7000, 600},
          {"long_dense_small", 9, 3, 64, 0, kKvInt8, 3000, 1200},
          {"long_dense_medium", 8, 2, 128, 0, kKvK8V4, 3000, 1200},
          {"long_masked", 24, 2, 256, 2048, kKvFp16, 1900, 400},
          {"long_gathered", 24, 2, 256, 2048, kKvInt8, 3900, 400},
          {"long_sparse", 24, 2, 256, 2048, kKvFp16, 66000, 1500},
          {"longest_sparse", 24, 2, 256, 2048, kKvFp16, (1 << 18) - 416, 400}};
}

class Attention : public OnCard<AttentionCase> {
 protected:
  test::TempFolder folder;
};

TEST_P(Attention, AgreesWithTheReference) {
  const Model model(own_case().write_model(folder), "");
  test::expect_attention_of_reference(model, *open_gpu(std::move(driver)),
                                      *open_reference(emulated() ? 1 : 0), own_case());
}

TEST_P(Attention, GivesTheSameBytesInAnyPass) {
  const Model model(own_case().write_model(folder), "");
  const auto device = open_gpu(std::move(driver));
  AttentionRig plain(model, *device, own_case());
  AttentionRig other(model, *device, own_case());
  test::expect_same_attention(plain, other, own_case());
}

class FarPages : public Attention {};

TEST_P(FarPages, GiveTheSameBytes) {
  const Model model(own_case().write_model(folder), "");
  const auto device = open_gpu(std::move(driver));
  AttentionRig plain(model, *device, own_case());
  // The second sequence fills some of the near pages, and the first the others.
  AttentionRig other(model, *device, own_case(),
                     {.cache_experts = 1, .kv_resident = own_case().start * 3 / 4});
  ASSERT_GT(other.runner().plan().kv_ram_bytes, 0);
  test::expect_same_attention(plain, other, own_case());
}

INSTANTIATE_TEST_SUITE_P(, Attention, on_both_targets(short_cases()), kCaseName);
INSTANTIATE_TEST_SUITE_P(Long, Attention,
                         testing::Combine(testing::Values(Target::kReal),
                                          testing::ValuesIn(long_cases())),
                         kCaseName);

INSTANTIATE_TEST_SUITE_P(, FarPages,
                         on_both_targets(std::vector<AttentionCase>{
                             {"masked", 4, 2, 64, 192, kKvInt8, 350, 50},
                             {"gathered", 4, 2, 64, 32, kKvFp16, 500, 20}}),
                         kCaseName);
INSTANTIATE_TEST_SUITE_P(Long, FarPages,
                         testing::Values(std::tuple(Target::kReal,
                                                    AttentionCase{"long", 24, 2, 256, 2048, kKvFp16,
                                                                  66000, 90})),
                         kCaseName);

}  // namespace
}  // namespace lode::gpu
