#include "model/strata_pack.hpp"

#include <algorithm>

#include "base/disk.hpp"
#include "base/error.hpp"
#include "model/neighbours.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTable = "per_layer_token_embd.weight";
constexpr std::string_view kEmbedding = "token_embd.weight";
constexpr WeightType kExpertType = WeightType::NVFP4;

fs::path find_experts(const fs::path& folder) {
  for (const fs::path& path : {folder / "pack" / "experts.bin", folder / "experts.bin"}) {
    if (is_there(path)) return path;
  }
  reject(
      "it has no routed experts, and there is no {}: download that file too if this is the dense "
      "part of an NVFP4 pack, or else the model again",
      (folder / "pack" / "experts.bin").string());
}

/// A record for each expert of each layer: gate, up and down, and then their scales and a zero.
void attach_experts(Gguf& model, const Config& config, const fs::path& path) {
  const int width = config.shape.width;
  const int count = config.shape.experts.count;
  const int hidden = config.shape.experts.width;
  const int block = type_info(kExpertType).block_weights;
  if (width % block != 0 || hidden % block != 0) {
    reject("{} cannot hold its experts, whose widths {} and {} are no multiples of {}",
           path.string(), width, hidden, block);
  }
  const size_t matrix = bytes_of(kExpertType, static_cast<size_t>(width) * hidden);
  const size_t record = 3 * matrix + 4 * sizeof(float);
  auto file = std::make_unique<MappedFile>(path);
  if (const size_t expected = record * count * config.layers.size(); file->size() != expected) {
    reject(
        "{} should have {} bytes, for {} layers of {} NVFP4 experts, but it has {}: download it "
        "again, from this model's own repository",
        path.string(), expected, config.layers.size(), count, file->size());
  }

  std::vector<Tensor> tensors;
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    const size_t start = layer * count * record;
    for (size_t i = 0; const char* role : {"gate", "up", "down"}) {
      const std::string stem = fmt::format("blk.{}.ffn_{}_exps", layer, role);
      const std::vector shape = {i < 2 ? width : hidden, i < 2 ? hidden : width, count};
      tensors.push_back(
          {{stem + ".weight", kExpertType, shape}, file.get(), start + i * matrix, record});
      tensors.push_back({{stem + ".scale", WeightType::F32, {count}},
                         file.get(),
                         start + 3 * matrix + i * sizeof(float),
                         record});
      ++i;
    }
  }
  model.attach(std::move(file), std::move(tensors));
}

}  // namespace

void attach_strata_pack(Gguf& model, const Config& config) {
  const auto is_expert = [](const Tensor& tensor) { return tensor.name.ends_with("_exps.weight"); };
  const bool lacks_experts =
      config.architecture.experts && std::ranges::none_of(model.tensors(), is_expert);
  const bool lacks_table = config.ngram_layer && model.find(kTable) == nullptr;
  if (!lacks_experts && !lacks_table) return;

  const fs::path folder = fs::absolute(model.path()).parent_path();
  if (lacks_experts) attach_experts(model, config, find_experts(folder));
  if (lacks_table) {
    const std::vector<fs::path> tables = files_named("ple-", {folder});
    if (tables.empty()) {
      reject(
          "it lacks the n-gram table {}, and {} holds no ple-*.gguf: put the pack's ple-fp8.gguf "
          "there, or a link of such a name to another pack's file with the table",
          kTable, folder.string());
    }
    model.attach(tables.front(), kTable);
  }
  const std::vector<fs::path> embeddings = files_named("token-embd-", {folder});
  if (!embeddings.empty()) model.attach(embeddings.front(), kEmbedding);
}

}  // namespace lode
