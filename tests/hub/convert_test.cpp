#include "hub/convert.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "formats/gguf.hpp"
#include "hub/checkpoints.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_tower.hpp"

namespace lode::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TinyModel small(Arch arch) {
  TinyModel model = TinyModel::of(arch);
  model.width = 64;
  model.heads_per_ngram = 1;
  model.delta_head_size = 16;
  model.draft = arch == Arch::kLlama ? Draft::kNone : Draft::kInFile;
  return model;
}

/// The largest difference between two tensors, as a share of the second's largest value.
float distance(const Tensor& actual, const Tensor& expected) {
  const auto found = actual.floats();
  const auto wanted = expected.floats();
  float error = 0;
  float largest = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error = std::max(error, std::abs(found.at(i) - wanted[i]));
    largest = std::max(largest, std::abs(wanted[i]));
  }
  return error / largest;
}

void expect_same_tensors(const Gguf& actual, const Gguf& expected, float limit) {
  EXPECT_EQ(actual.tensors().size(), expected.tensors().size());
  for (const Tensor& tensor : expected.tensors()) {
    EXPECT_EQ(actual.tensor(tensor.name).shape, tensor.shape) << tensor.name;
    EXPECT_LT(distance(actual.tensor(tensor.name), tensor), limit) << tensor.name;
  }
}

class Convert : public testing::Test {
 protected:
  Gguf convert(const TinyCheckpoint& checkpoint) {
    checkpoint.write(folder.path());
    convert_checkpoint(job);
    return Gguf(job.out);
  }

  /// Why the checkpoint is refused after `damage`.
  std::string refusal_after(const auto& damage) {
    TinyCheckpoint checkpoint(model);
    damage(checkpoint);
    return refusal([&] { convert(checkpoint); });
  }

  TempFolder folder;
  TinyModel model = small(Arch::kQwen4Exp);
  Conversion job{.folder = folder.path(), .out = folder / "out.gguf", .threads = 3};
};

TEST_F(Convert, GivesBackEachArchitecture) {
  for (const Arch arch : {Arch::kQwen4Exp, Arch::kQwen35Moe, Arch::kQwen35, Arch::kLlama}) {
    model = small(arch);
    SCOPED_TRACE(model.arch_name());
    const Gguf actual = convert(TinyCheckpoint(model));
    const Gguf expected(model.write(folder.path()));
    expect_same_tensors(actual, expected, 1e-6F);
    for (const auto& [key, value] : expected.metadata().entries()) {
      if (key == "general.name" || key == "tokenizer.chat_template") continue;
      ASSERT_TRUE(actual.metadata().has(key)) << key;
      EXPECT_TRUE(actual.metadata().entries().at(key) == value) << key;
    }
  }
}

TEST_F(Convert, KeepsMoreBitsInSensitiveTensors) {
  job.type = WeightType::Q4_0;
  const Gguf actual = convert(TinyCheckpoint(model));
  expect_same_tensors(actual, Gguf(model.write(folder.path())), 0.15F);
  EXPECT_EQ(actual.tensor("blk.0.ffn_up_exps.weight").type, WeightType::Q4_0);
  EXPECT_EQ(actual.tensor("output.weight").type, WeightType::Q8_0);
  EXPECT_EQ(actual.tensor("blk.3.indexer.q_proj.weight").type, WeightType::BF16);
  EXPECT_EQ(actual.tensor("blk.0.ffn_gate_inp.weight").type, WeightType::F32);
}

TEST_F(Convert, WritesTheDraftLayerAlone) {
  const Gguf expected(model.sidecar_file().write(folder / "mtp.gguf"));
  TinyCheckpoint checkpoint(model);
  job.only_draft = true;
  expect_same_tensors(convert(checkpoint), expected, 1e-6F);

  job.only_draft = false;
  std::erase_if(checkpoint.tensors, [](const auto& t) { return !t.first.starts_with("mtp."); });
  expect_same_tensors(convert(checkpoint), expected, 1e-6F);
}

TEST_F(Convert, WritesTheTowerAloneOrNotAtAll) {
  TinyCheckpoint checkpoint(model);
  checkpoint.add_tower(model);
  expect_same_tensors(convert(checkpoint), Gguf(model.write(folder.path())), 1e-6F);

  job.only_tower = true;
  const Gguf expected(tower_file(model).write(folder / "mmproj.gguf"));
  const Gguf actual = convert(checkpoint);
  expect_same_tensors(actual, expected, 1e-6F);
  for (const auto& [key, value] : expected.metadata().entries()) {
    EXPECT_TRUE(actual.metadata().entries().at(key) == value) << key;
  }

  checkpoint.tensors["model.visual.deepstack.weight"] = checkpoint.tensors.at("lm_head.weight");
  EXPECT_THAT(refusal([&] { convert(checkpoint); }), HasSubstr("visual.deepstack"));
  checkpoint.config.erase("vision_config");
  EXPECT_THAT(refusal([&] { convert(checkpoint); }), HasSubstr("vision_config"));
}

TEST_F(Convert, NamesWhatIsWrongWithACheckpoint) {
  const std::string layer = "model.language_model.layers.1.";
  const auto with_setting = [&](const char* key, const nlohmann::json& value) {
    return refusal_after([&](TinyCheckpoint& c) { c.config["text_config"][key] = value; });
  };
  EXPECT_THAT(refusal_after([](TinyCheckpoint& c) { c.config["model_type"] = "gpt2"; }),
              AllOf(HasSubstr("model_type to be qwen4_exp"), HasSubstr("gpt2")));
  EXPECT_THAT(with_setting("hidden_size", "wide"), HasSubstr("hidden_size to be a whole number"));
  EXPECT_THAT(with_setting("hidden_size", 128), HasSubstr("[320, 128], found [320, 64]"));
  EXPECT_THAT(with_setting("hidden_act", "gelu"), HasSubstr("hidden_act to be silu"));
  EXPECT_THAT(with_setting("linear_num_key_heads", 4), HasSubstr("a multiple of"));
  EXPECT_THAT(refusal_after([&](TinyCheckpoint& c) {
                c.tensors.erase(layer + "ple.ple_embedding.ngram_embedding.shard_3.weight");
              }),
              HasSubstr("shard_3: download all files"));
  EXPECT_THAT(refusal_after([&](TinyCheckpoint& c) {
                c.tensors[layer + "mlp.gate.bias"] = {{1}, std::vector<std::byte>(4)};
              }),
              HasSubstr("mlp.gate.bias"));
  EXPECT_THAT(refusal_after([&](TinyCheckpoint& c) { c.tensors["lm_head.weight"].type = "I32"; }),
              HasSubstr("Convert an unquantised checkpoint"));
  EXPECT_THAT(refusal_after([&](TinyCheckpoint& c) {
                std::ranges::fill(c.tensors["lm_head.weight"].bytes, std::byte{0xFF});
              }),
              HasSubstr("holds a NaN"));
  EXPECT_THAT(refusal_after([](TinyCheckpoint& c) { c.tokenizer["model"]["vocab"]["x"] = 320; }),
              HasSubstr("an id below the model's 320"));
  EXPECT_FALSE(exists(job.out));
}

TEST_F(Convert, RefusesDamagedFiles) {
  const auto why = [&] { return refusal([&] { convert_checkpoint(job); }); };
  EXPECT_THAT(why(), HasSubstr("expected a folder with .safetensors files"));
  TinyCheckpoint(small(Arch::kLlama)).write(folder.path());
  write_file(folder / "tokenizer.json", "{");
  EXPECT_THAT(why(), HasSubstr("tokenizer.json is not valid JSON"));
  remove(folder / "config.json");
  EXPECT_THAT(why(), HasSubstr("config.json is missing"));

  const auto weights = folder / "model.safetensors";
  Random random(1);
  for (auto size = static_cast<int>(file_size(weights)); size > 0;) {
    size -= 1 + random.below(ceil_div(size, 4));
    resize_file(weights, size);
    ASSERT_THAT(why(), HasSubstr("truncated or corrupt")) << size;
  }
}

}  // namespace
}  // namespace lode::test
