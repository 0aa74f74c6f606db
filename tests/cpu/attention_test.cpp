// Attention by itself, with each KV type and far into the context.
#include "cpu/device.hpp"
#include "ops/host/kv_codes.hpp"
#include "ops/reference.hpp"
#include "support/attention_rig.hpp"

namespace lode::cpu {
namespace {

using test::AttentionCase;
using test::AttentionRig;

class CpuAttention : public testing::TestWithParam<AttentionCase> {
 protected:
  test::TempFolder folder;
  Model model{GetParam().write_model(folder)};
};

INSTANTIATE_TEST_SUITE_P(
    , CpuAttention,
    testing::Values(AttentionCase{"dense_int8", 6, 2, 128, 0, kKvInt8, 230, 60},
                    AttentionCase{"dense_q4", 4, 2, 64, 0, kKvQ4, 500, 40},
                    AttentionCase{"sparse_k8v4", 4, 2, 256, 288, kKvK8V4, 280, 60},
                    AttentionCase{"dense_past_65536", 2, 1, 64, 0, kKvFp16, 65530, 16},
                    AttentionCase{"sparse_past_65536", 2, 1, 64, 512, kKvFp16, 65530, 16}),
    [](const auto& test) { return test.param.name; });

TEST_P(CpuAttention, AgreesWithTheReference) {
  for (const Level& level : supported_levels()) {
    SCOPED_TRACE(level.name);
    test::expect_attention_of_reference(model, *open_cpu(2, level), *open_reference(2), GetParam());
    if (GetParam().kv == kKvFp16) break;  // every level has read those in other tests
  }
}

TEST_P(CpuAttention, GivesTheSameBytesInAnyPass) {
  const auto one_thread = open_cpu(1);
  const auto two_threads = open_cpu(2);
  AttentionRig plain(model, *one_thread, GetParam());
  AttentionRig other(model, *two_threads, GetParam());
  test::expect_same_attention(plain, other, GetParam());
}

/// The least errors of even levels on normal values are 0.9% and 10.7%.
TEST(KvCodes, LoseLittleMoreThanTheBestEvenLevelsDespiteOutliers) {
  test::Random random(1);
  for (const auto& [bits, most] : {std::pair{8, 0.009}, {4, 0.115}}) {
    for (const int size : {64, 128, 256}) {
      Deviation deviation;
      for (int i = 0; i < 50; ++i) {
        std::vector<float> head = random.normals(size, 1e4F);
        head[random.below(size)] *= static_cast<float>(1 + i);
        std::vector<float> rounded = head;
        host::round_head(rounded, bits);
        for (int j = 0; j < size; ++j) deviation.add(rounded[j], head[j]);
      }
      EXPECT_LT(deviation.relative(), most) << bits << " bits, " << size << " values";
      EXPECT_GT(deviation.relative(), most / 4);
    }
  }
}

}  // namespace
}  // namespace lode::cpu
