#include "model/model.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "model/comparison.hpp"
#include "model/logits.hpp"
#include "ops/reference.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace lode::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Narrow, since these tests write many files.
TinyModel small_model(Arch arch) {
  TinyModel model = TinyModel::of(arch);
  model.width = 64;
  model.query_heads = 2;
  model.kv_heads = 1;
  model.head_size = 64;
  model.delta_key_heads = 1;
  model.delta_value_heads = 2;
  model.delta_head_size = 32;
  model.heads_per_ngram = 1;
  return model;
}

class Opening : public testing::Test {
 protected:
  /// Opens a model whose file `damage` has changed, and returns why it was refused.
  std::string refusal(Arch arch, const std::function<void(TinyFile&)>& damage) const {
    TinyFile file = small_model(arch).main_file();
    damage(file);
    try {
      const Model model(file.write(folder / "damaged.gguf"));
    } catch (const InputError& error) {
      return error.what();
    }
    return "it was not refused";
  }

  std::string refusal(Arch arch, const std::string& key, int64_t value) const {
    return refusal(arch, [&](TinyFile& file) { file.metadata.set_integer(key, value); });
  }

  TempFolder folder;
};

TEST_F(Opening, NamesAnUnknownArchitecture) {
  EXPECT_THAT(
      refusal(Arch::kLlama,
              [](TinyFile& file) { file.metadata.set_string("general.architecture", "gpt9"); }),
      AllOf(HasSubstr("damaged.gguf"), HasSubstr("'gpt9'"), HasSubstr("qwen4exp")));
}

TEST_F(Opening, NamesAMissingTensorAndAWrongShape) {
  EXPECT_THAT(refusal(Arch::kQwen35, [](TinyFile& file) { file.tensors.erase("blk.2.ssm_a"); }),
              HasSubstr("blk.2.ssm_a is missing"));
  EXPECT_THAT(refusal(Arch::kQwen4Exp, "qwen4exp.expert_count", 9),
              AllOf(HasSubstr("ffn_gate_inp"), HasSubstr("[64, 9]"), HasSubstr("[64, 8]")));
}

TEST_F(Opening, RefusesArithmeticThatItWouldSkip) {
  EXPECT_THAT(
      refusal(Arch::kLlama,
              [](TinyFile& file) { file.metadata.set_string("llama.rope.scaling.type", "yarn"); }),
      HasSubstr("rope.scaling.type"));
  for (const std::string name : {"blk.0.attn_q.bias", "rope_freqs.weight"}) {
    const auto add = [&](TinyFile& file) {
      file.tensors[name] = file.tensors["output_norm.weight"];
    };
    EXPECT_THAT(refusal(Arch::kLlama, add), HasSubstr(name));
  }
  EXPECT_THAT(refusal(Arch::kLlama, "llama.attention.sliding_window", 64), HasSubstr("sliding"));
}

TEST_F(Opening, RefusesAHashThatLeavesTheTable) {
  const auto damage = [](TinyFile& file) {
    file.metadata.set_integers("qwen4exp.ple.head_offsets", {0, 1 << 20});
  };
  EXPECT_THAT(refusal(Arch::kQwen4Exp, damage), HasSubstr("per_layer_token_embd"));
}

TEST_F(Opening, AnyValueOfAnyKeyIsRefusedOrRuns) {
  const TinyFile sound = small_model(Arch::kQwen4Exp).main_file();
  const auto device = open_reference(1);
  const std::vector<Token> tokens = Random(1).tokens(9, 300);
  int refused = 0;
  for (const auto& [key, value] : sound.metadata.entries()) {
    if (!key.starts_with("qwen4exp.")) continue;
    for (const int64_t wrong : {int64_t{-1}, int64_t{0}, int64_t{3}, int64_t{1} << 31}) {
      SCOPED_TRACE(key + " = " + std::to_string(wrong));
      TinyFile file = sound;
      file.metadata.set_integer(key, wrong, ValueType::kI64);
      try {
        const Model model(file.write(folder / "damaged.gguf"));
        Runner runner(model, *device, logit_demand(tokens.size()));
        all_logits(runner, tokens);
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(Opening, FindsTheDraftLayerUnlessItIsOff) {
  const auto path = small_model(Arch::kQwen4Exp).write(folder.path());
  EXPECT_EQ(Model(path, "").draft_file()->path(), folder / "mtp.gguf");
  EXPECT_EQ(Model(path, folder.path().string()).shape().attention.layers, 2);
  EXPECT_EQ(Model(path, Model::kNoDraft).draft_file(), nullptr);
  EXPECT_EQ(Model(path, Model::kNoDraft).shape().attention.layers, 1);
}

TEST_F(Opening, RefusesAnotherModelsDraftFileByName) {
  const auto path = small_model(Arch::kQwen4Exp).main_file().write(folder / "model.gguf");
  TinyModel other = small_model(Arch::kQwen4Exp);
  other.experts = 12;
  const auto draft = other.sidecar_file().write(folder / "mtp-other.gguf");
  EXPECT_THAT(
      [&] { const Model model(path, draft.string()); },
      ThrowsMessage<InputError>(AllOf(HasSubstr("mtp-other.gguf"), HasSubstr("experts is 12"))));
  EXPECT_EQ(Model(path, "").draft_file(), nullptr);
}

TEST_F(Opening, CountsTheBytesThatATokenReads) {
  const TinyModel tiny = small_model(Arch::kQwen35Moe);
  const TokenBytes bytes = Model(tiny.write(folder.path())).token_bytes();
  EXPECT_EQ(bytes.head, 2 * tiny.width * tiny.vocabulary);
  EXPECT_EQ(bytes.experts,
            2 * tiny.layers * tiny.experts_used * 3 * tiny.width * tiny.expert_width);
}

/// Compares a model with one in which the signs of a tensor's BF16 weights have been flipped.
Report compare_with_flipped(const std::string& tensor) {
  const TempFolder folder;
  TinyFile file = small_model(Arch::kQwen4Exp).main_file();
  const Model sound(file.write(folder / "sound.gguf"));
  std::vector<std::byte>& bytes = file.tensors.at(tensor).bytes;
  for (size_t i = 1; i < bytes.size(); i += 2) bytes[i] ^= std::byte{0x80};
  const Model broken(file.write(folder / "broken.gguf"));

  const auto device = open_reference(1);
  Runner reference(sound, *device, {.context = 64});
  Runner tested(broken, *device, {.context = 64});
  for (Runner* runner : {&reference, &tested}) runner->restart(0, Random(1).tokens(20, 300));
  Report report;
  compare_pass(reference, tested, Path::kPrompt, 20, report);
  return report;
}

TEST(Comparison, AnErrorShowsInItsOwnStageAlone) {
  for (const std::string tensor : {"blk.2.ssm_out.weight", "blk.2.hc_attn_inject.weight"}) {
    const Report report = compare_with_flipped(tensor);
    ASSERT_EQ(report.stages.size(), 10);
    for (const StageReport& stage : report.stages) {
      const bool broken = stage.layer == 2 && stage.stage == Stage::kDeltaNet;
      EXPECT_TRUE(broken ? stage.update.relative() > 0.1 : stage.update.relative() == 0);
    }
    EXPECT_EQ(report.logits.relative(), 0);
  }
}

TEST(Comparison, AWrongRouterIsNoNearTie) {
  const Report report = compare_with_flipped("blk.3.ffn_gate_inp.weight");
  EXPECT_EQ(report.stages.back().misrouted, 20);
}

}  // namespace
}  // namespace lode::test
