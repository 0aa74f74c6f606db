// The forms that published packs take, on the reference. tests/gpu has them on the fast backends.
#include "support/packs.hpp"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "model/logits.hpp"
#include "ops/reference.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tolerance.hpp"

namespace lode::test {
namespace {

namespace fs = std::filesystem;
using enum WeightType;
using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kTable = "per_layer_token_embd.weight";
constexpr const char* kGate = "blk.0.ffn_gate_exps.weight";
constexpr const char* kDown = "blk.0.ffn_down_exps.weight";

TinyModel with_experts(WeightType type) {
  TinyModel model = pack_model();
  model.layers = model.attention_interval = 2;
  for (const std::string block : {"blk.0", "blk.1"}) {
    for (const char* role : {"gate", "up", "down"})
      model.types[block + ".ffn_" + role + "_exps.weight"] = type;
  }
  if (type == NVFP4) model.types[kTable] = I8;
  return model;
}

std::vector<float> values_of(const TinyTensor& tensor) {
  std::vector<float> values(TensorInfo{"", tensor.type, tensor.shape}.weights());
  dequantise(tensor.type, tensor.bytes.data(), values);
  return values;
}

void store(TinyTensor& tensor, const std::vector<float>& values) {
  tensor.type = F32;
  tensor.bytes = encode_floats(F32, values);
}

std::vector<float> logits_of(const fs::path& path) {
  const Model model(path);
  const auto device = open_reference(1);
  const std::vector<Token> tokens = Random(1).tokens(12, kFirstPadding);
  Runner runner(model, *device, logit_demand(tokens.size()));
  return all_logits(runner, tokens);
}

class Packs : public testing::Test {
 protected:
  testing::AssertionResult compute_alike(const TinyFile& first, const TinyFile& second) const {
    return logits_match(logits_of(first.write(folder / "first.gguf")),
                        logits_of(second.write(folder / "second.gguf")), TinyModel().vocabulary,
                        Tolerance::kFloat32);
  }

  static std::string refusal_of(const fs::path& path) {
    return refusal([&] { const Model model(path); });
  }

  /// Of a Gyro model that `damage` has changed.
  std::string gyro_refusal(const std::function<void(TinyFile&)>& damage, int shards = 1) const {
    TinyFile file = gyro;
    damage(file);
    return refusal_of(file.write(folder / "damaged.gguf", shards));
  }

  TempFolder folder;
  const TinyFile gyro = pack_file(with_experts(TQK6));
};

TEST_F(Packs, RotatedWeightsComputeWhatTheirPlainFormDoes) {
  for (const bool has_signs : {true, false}) {
    TinyFile rotated = gyro;
    if (!has_signs) rotated.metadata.set_string("prism.hadamard.sign_mode", "identity");
    TinyFile plain = rotated;
    plain.metadata = with_experts(BF16).main_file().metadata;
    const auto& widths = gyro.metadata.integers("prism.hadamard.sign_widths");
    const auto& signs = gyro.metadata.integers("prism.hadamard.sign_values");
    for (const std::string& name : gyro.metadata.strings("prism.hadamard.weight_names")) {
      TinyTensor& tensor = plain.tensors.at(name);
      const size_t width = tensor.shape[0];
      const size_t first_sign = tensor.shape[0] == widths[0] ? 0 : widths[0];
      const std::vector<float> stored = values_of(tensor);
      std::vector<float> weights(stored.size());
      for (size_t i = 0; i < stored.size(); ++i) {
        for (size_t j = 0; j < 128; ++j)
          weights[i] += stored[i / 128 * 128 + j] * (std::popcount(i & j) % 2 == 0 ? 1.0F : -1.0F);
        weights[i] *= (has_signs && signs[first_sign + i % width] < 0 ? -1 : 1) / std::sqrt(128.0F);
      }
      store(tensor, weights);
    }
    EXPECT_TRUE(compute_alike(rotated, plain)) << has_signs;
  }
}

TEST_F(Packs, ScalesAndAnFp8TableComputeWhatTheirPlainFormDoes) {
  const TinyModel model = with_experts(NVFP4);
  const TinyFile scaled = pack_file(model);
  TinyFile plain = scaled;
  for (const auto& [name, type] : model.types) {
    TinyTensor& tensor = plain.tensors.at(name);
    std::vector<float> values = values_of(tensor);
    if (type == I8) {
      for (size_t i = 0; i < values.size(); ++i) {
        const auto bits = static_cast<int>(tensor.bytes[i]);
        const int exponent = bits >> 3 & 15;
        const int eighths = (bits & 7) + (exponent != 0 ? 8 : 0);
        values[i] = std::ldexp(bits < 128 ? eighths : -eighths, std::max(exponent, 1) - 10) * 0.01;
      }
    } else {
      const auto node = plain.tensors.extract(name.substr(0, name.rfind('.')) + ".scale");
      const std::vector<float> scales = values_of(node.mapped());
      for (size_t i = 0; i < values.size(); ++i)
        values[i] *= scales[i * scales.size() / values.size()];
    }
    store(tensor, values);
  }
  EXPECT_TRUE(compute_alike(scaled, plain));
}

TEST_F(Packs, StratasFormIsTheSameModel) {
  TinyFile file = pack_file(with_experts(NVFP4));
  const std::vector<float> expected = logits_of(file.write(folder / "whole.gguf", 3));
  file.tensors["blk.1.ffn_up_exps.input_scale"] = file.tensors.at("blk.1.ffn_up_exps.scale");
  const TempFolder strata;
  EXPECT_EQ(logits_of(write_as_strata(file, strata.path())), expected);
  fs::rename(strata / "pack/experts.bin", strata / "experts.bin");
  EXPECT_EQ(logits_of(strata.path()), expected);
}

TEST_F(Packs, AWholeModelTakesNothingFromAStrataPackBesideIt) {
  write_as_strata(pack_file(with_experts(NVFP4)), folder.path());
  EXPECT_EQ(Model(gyro.write(folder / "gyro.gguf")).file().files().size(), 1);
}

TEST_F(Packs, StratasDamagedFilesAreRefusedByName) {
  const TinyFile file = pack_file(with_experts(NVFP4));
  const auto refusal_after = [&](const std::function<void()>& damage) {
    const fs::path dense = write_as_strata(file, folder.path());
    damage();
    return refusal_of(dense);
  };
  const fs::path experts = folder / "pack" / "experts.bin";
  for (const int more : {-16, 1}) {
    EXPECT_THAT(refusal_after([&] { fs::resize_file(experts, file_size(experts) + more); }),
                AllOf(HasSubstr("experts.bin should have 663744 bytes"),
                      HasSubstr(std::to_string(663744 + more))));
  }
  EXPECT_THAT(refusal_after([&] { fs::remove(experts); }), HasSubstr("experts.bin"));
  EXPECT_THAT(refusal_after([&] { fs::remove(folder / "ple-fp8.gguf"); }),
              HasSubstr("ple-fp8.gguf"));

  const auto table_with = [&](const std::string& format, double scale) {
    TinyFile table{{}, {{kTable, file.tensors.at(kTable)}}};
    if (!format.empty()) table.metadata.set_string("strata.ple.format", format);
    table.metadata.set_real("strata.ple.scale", scale);
    return refusal_after([&] { table.write(folder / "ple-fp8.gguf"); });
  };
  EXPECT_THAT(table_with("f8_e5m2", 1), AllOf(HasSubstr("ple-fp8.gguf"), HasSubstr("f8_e5m2")));
  EXPECT_THAT(table_with("", 1), HasSubstr("ple-fp8.gguf has no strata.ple.format"));
  EXPECT_THAT(table_with("f8_e4m3", NAN), HasSubstr("strata.ple.scale"));

  const TinyFile narrow{{}, {{"token_embd.weight", file.tensors.at(kTable)}}};
  EXPECT_THAT(refusal_after([&] { narrow.write(folder / "token-embd-bf16.gguf"); }),
              HasSubstr("token_embd.weight should have the shape"));
}

TEST_F(Packs, TrellisIdsNeedGyrosKey) {
  const std::string key = "agention.trellis.state_bits";
  for (const int shards : {1, 20}) {
    EXPECT_THAT(gyro_refusal([&](TinyFile& file) { file.metadata.erase(key); }, shards),
                AllOf(HasSubstr("type 145"), HasSubstr(key), HasSubstr("missing")));
  }
  EXPECT_THAT(gyro_refusal([&](TinyFile& file) { file.metadata.set_integer(key, 16); }),
              HasSubstr("Here it is 16"));
  EXPECT_THAT(
      gyro_refusal([&](TinyFile& file) { file.tensors["output.weight"] = file.tensors[kGate]; }),
      AllOf(HasSubstr("output.weight"), HasSubstr("only in routed experts")));
}

TEST_F(Packs, UnknownRotationsAreRefusedByName) {
  using Integers = MetadataValue::Integers;
  using Strings = MetadataValue::Strings;
  const std::pair<std::string, MetadataValue> settings[] = {
      {"version", {ValueType::kU32, false, Integers{2}}},
      {"block_size", {ValueType::kU32, false, Integers{64}}},
      {"transform", {ValueType::kString, false, Strings{"fourier"}}},
      {"axis", {ValueType::kString, false, Strings{"output"}}},
      {"sign_mode", {ValueType::kString, false, Strings{"seeded"}}},
      {"sign_widths", {ValueType::kI32, true, Integers{384}}},
      {"sign_widths", {ValueType::kI32, true, Integers{128, 128, 128}}},
      {"sign_widths", {ValueType::kI32, true, Integers{128, -128}}},
      {"sign_values", {ValueType::kI32, true, Integers(384, 0)}},
      {"sign_values", {ValueType::kI32, true, Integers(385, 1)}},
      {"weight_names", {ValueType::kString, true, Strings{"output.weight"}}},
      {"weight_names", {ValueType::kString, true, Strings{"blk.9.ffn_up_exps.weight"}}},
      {"inverse_weight_names", {ValueType::kString, true, Strings{"token_embd.weight"}}},
      {"tied_output", {ValueType::kBool, false, Integers{1}}},
      {"gdn_v_grouped", {ValueType::kBool, false, Integers{1}}}};
  for (const auto& [name, value] : settings) {
    const std::string key = "prism.hadamard." + name;
    EXPECT_THAT(gyro_refusal([&](TinyFile& file) { file.metadata.set(key, value); }),
                HasSubstr(key));
  }
  const auto only_gate = [](TinyFile& file) {
    file.metadata.set_strings("prism.hadamard.weight_names", {kGate, kDown});
  };
  EXPECT_THAT(gyro_refusal(only_gate), HasSubstr("only one is rotated"));
}

TEST(PublishedPacks, OpenAtTheirRealSizes) {
  const std::vector<PackTable> tables = PackTable::published();
  if (tables.empty()) GTEST_SKIP() << "LODE_TEST_DATA names no tables of packs";
  const TempFolder drafts;
  const fs::path tower = drafts / "mmproj.gguf";
  for (PackTable table : tables) {
    if (table.name.starts_with("mmproj")) table.write_hollow(tower);
    if (!table.name.starts_with("mtp")) continue;
    table.write_hollow(drafts / "mtp-own.gguf");
    std::erase_if(table.shards[0], [](const TensorInfo& t) { return !t.name.starts_with("blk."); });
    table.write_hollow(drafts / "mtp-shared.gguf");
  }
  for (const PackTable& table : tables) {
    if (!table.is_model()) continue;
    SCOPED_TRACE(table.name);
    const TempFolder folder;
    const fs::path path = table.write_hollow(folder / "model.gguf");
    const Model model(path, "");
    EXPECT_EQ(model.draft_file() != nullptr, table.arch() == Arch::kQwen35Moe);
    EXPECT_GT(model.token_bytes().total(), 2.5e9);
    const auto open_tower = [&] { return Tower(Gguf(tower), model.config()); };
    if (table.arch() == Arch::kQwen35Moe) {
      EXPECT_THAT(refusal(open_tower), HasSubstr("output width is 2560"));
      continue;
    }
    EXPECT_NO_THROW(open_tower());
    if (model.shape().experts.count != 512) continue;
    for (const fs::path& draft : {drafts / "mtp-own.gguf", drafts / "mtp-shared.gguf"})
      EXPECT_EQ(Model(path, draft.string()).draft_file()->path(), draft);
  }
}

}  // namespace
}  // namespace lode::test
