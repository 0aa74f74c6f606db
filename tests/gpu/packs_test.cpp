// Cut-down packs on the CPU and the GPU: against the reference, and through the identity gate.
#include "support/packs.hpp"

#include "cpu/device.hpp"
#include "gpu/on_card.hpp"
#include "model/comparison.hpp"
#include "model/logits.hpp"
#include "ops/reference.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"

namespace lode::gpu {
namespace {

namespace fs = std::filesystem;
using enum WeightType;
using test::TinyFile;
using test::TinyModel;

const std::vector<Token> kTokens = test::Random(1).tokens(5, test::kFirstPadding);

void expect_close_to_the_reference(const Model& model, Device& device) {
  constexpr double kTolerance = 0.05;  // inputs are int8
  const auto plain = open_reference(1);
  Runner tested(model, device, {.context = 16});
  Runner reference(model, *plain, {.context = 16});
  for (Runner* runner : {&tested, &reference}) runner->restart(0, kTokens);
  for (const auto& [path, count] : {std::pair{Path::kPrompt, 3}, {Path::kDecode, 2}}) {
    Report report;
    compare_pass(reference, tested, path, count, report);
    for (const StageReport& stage : report.stages) {
      EXPECT_LT(stage.update.relative(), kTolerance)
          << device.name() << ", " << count << " rows, layer " << stage.layer << ", stage "
          << static_cast<int>(stage.stage);
      EXPECT_EQ(stage.misrouted, 0);
      EXPECT_LE(stage.near_ties, 1);
    }
    EXPECT_LT(report.logits.relative(), kTolerance);
  }
}

/// The bits of the logits of a prompt, and then of windows.
std::vector<uint32_t> logit_bits(const Model& model, Device& device, int window,
                                 const OffloadOptions& options = {}) {
  Demand demand = logit_demand(kTokens.size());
  demand.offload = options;
  Runner runner(model, device, demand);
  std::vector<uint32_t> bits;
  for (const int rows : {0, window}) {
    for (const float logit :
         all_logits(runner, std::span(kTokens).first(rows == 0 ? 2 : 3), {.window = rows}))
      bits.push_back(std::bit_cast<uint32_t>(logit));
  }
  if (options.pcie_share) {
    const ExpertTraffic traffic = runner.expert_traffic();
    const auto& experts = std::get<ExpertWeights>(runner.weights().blocks.front().ffn);
    const bool floats = experts.up.first.type == BF16;  // which the CPU never takes
    EXPECT_GT(*options.pcie_share == 0 && !floats ? traffic.cpu_bytes : traffic.link_bytes, 0);
  }
  return bits;
}

void check(const fs::path& path, Device& card) {
  const Model model(path);
  const auto cpu = cpu::open_cpu(2);
  for (Device* device : {cpu.get(), &card}) expect_close_to_the_reference(model, *device);
  EXPECT_TRUE(logit_bits(model, *cpu, 1) == logit_bits(model, *cpu::open_cpu(1), 3));
  // In between, the few misses of so short a text could all go one way.
  const std::vector<uint32_t> resident = logit_bits(model, card, 2);
  for (const float share : {0.0F, 1.0F}) {
    const OffloadOptions options = {
        .cache_experts = 1, .ram_bytes = 1, .pcie_share = share, .threads = 2};
    EXPECT_TRUE(resident == logit_bits(model, card, 3, options)) << share;
  }
}

struct PackCase {
  std::string name;
  std::vector<std::pair<WeightType, WeightType>> layers;  // of gate and up, and of down
  std::function<fs::path(TinyFile, const fs::path& folder)> write = [](const TinyFile& file,
                                                                       const fs::path& folder) {
    return file.write(folder / "model.gguf", static_cast<int>(file.tensors.size()));
  };
};

/// Frames go by name, whatever the type.
fs::path write_framed(TinyFile file, const fs::path& folder) {
  std::vector<TensorInfo> stacks;
  for (const auto& [name, tensor] : file.tensors) {
    if (name.ends_with("_exps.weight")) stacks.push_back({name, tensor.type, tensor.shape});
  }
  for (const TensorInfo& stack : stacks) test::add_scales(file, stack.name);
  test::declare_rotated(file.metadata, stacks);
  return file.write(folder / "model.gguf");
}

class Packs : public OnCard<PackCase> {};

TEST_P(Packs, AgreeWithTheReferenceAndPassTheIdentityGate) {
  TinyModel tiny = test::pack_model();
  tiny.layers = tiny.attention_interval = static_cast<int>(own_case().layers.size());
  tiny.type = Q8_0;
  tiny.precise_type = IQ4_NL;
  tiny.expert_width = 256;
  tiny.types["per_layer_token_embd.weight"] = I8;
  for (int layer = 0; const auto& [up, down] : own_case().layers) {
    const std::string stem = "blk." + std::to_string(layer++) + ".ffn_";
    tiny.types[stem + "gate_exps.weight"] = tiny.types[stem + "up_exps.weight"] = up;
    tiny.types[stem + "down_exps.weight"] = down;
  }
  tiny.draft = test::Draft::kSidecar;
  const test::TempFolder folder;
  tiny.sidecar_file().write(folder / "mtp.gguf");
  check(own_case().write(test::pack_file(tiny), folder.path()), *open_gpu(std::move(driver)));
}

INSTANTIATE_TEST_SUITE_P(
    , Packs,
    on_both_targets(std::vector<PackCase>{
        {"gyro", {{TQK6, TQK7}, {TQ2_T, TQ2_T}, {TQK5, TQK4}}},
        {"gyro_pairs", {{TQP5, TQP6}, {TQP7, TQP7}}},
        {"nvfp4", {{NVFP4, NVFP4}, {NVFP4, NVFP4}}},
        {"nvfp4_strata", {{NVFP4, NVFP4}, {NVFP4, NVFP4}}, test::write_as_strata},
        {"framed", {{Q4_K, Q5_1}, {Q4_K, Q5_1}}, write_framed},
        {"framed_floats", {{BF16, BF16}, {BF16, BF16}}, write_framed}}),
    kCaseName);

struct Published {
  std::string name = "all";
};

class PublishedPacks : public OnCard<Published> {};

TEST_P(PublishedPacks, AgreeWithTheReferenceAndPassTheIdentityGate) {
  const std::vector<test::PackTable> tables = test::PackTable::published();
  if (tables.empty()) GTEST_SKIP() << "LODE_TEST_DATA names no tables of packs";
  const auto card = open_gpu(std::move(driver));
  for (const test::PackTable& table : tables) {
    if (!table.is_model()) continue;
    SCOPED_TRACE(table.name);
    const test::TempFolder folder;
    const TinyModel tiny = table.cut_down();
    check(test::pack_file(tiny).write(folder / "model.gguf", tiny.shards), *card);
  }
}

TEST(PublishedSizes, HaveAPlanForAGamingPc) {
  const std::vector<test::PackTable> tables = test::PackTable::published();
  if (tables.empty()) GTEST_SKIP() << "LODE_TEST_DATA names no tables of packs";
  constexpr Room kRoom = {.device_bytes = size_t{11'500} << 20, .ram_bytes = size_t{14} << 30};
  const auto card = open_gpu(emulator::open_driver());
  for (const test::PackTable& table : tables) {
    if (!table.is_model()) continue;
    const test::TempFolder folder;
    const Model model(table.write_hollow(folder / "model.gguf"));
    const Plan plan = make_plan(model.footprint(*card), {.context = kUsefulContext}, *card, kRoom);
    EXPECT_TRUE(plan.offloads()) << table.name;
    EXPECT_LE(plan.weight_bytes + plan.working_bytes, kRoom.device_bytes) << table.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, PublishedPacks, on_both_targets(std::vector<Published>(1)), kCaseName);

}  // namespace
}  // namespace lode::gpu
