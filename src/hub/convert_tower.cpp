#include "hub/convert_tower.hpp"

#include <fmt/core.h>

#include <cmath>

#include "hub/settings.hpp"

namespace lode {
namespace {

constexpr int kChannels = 3;
constexpr int kFrames = 2;
constexpr int kMerge = 2;
constexpr double kEpsilon = 1e-6;  // which config.json does not give

class TowerConverter {
 public:
  TowerConverter(Settings config, Checkpoint& checkpoint, Metadata& keys)
      : config_(std::move(config)), checkpoint_(checkpoint), keys_(keys) {}

  std::vector<ConvertedTensor> run() && {
    const int64_t width = copy("embedding_length", "hidden_size");
    const int64_t inner = copy("feed_forward_length", "intermediate_size");
    const int64_t blocks = copy("block_count", "depth");
    copy("attention.head_count", "num_heads");
    if (copy("spatial_merge_size", "spatial_merge_size") != kMerge) {
      config_["spatial_merge_size"].refuse("2");
    }
    if (const Settings curve = config_["hidden_act"]; curve.text() != "gelu_pytorch_tanh") {
      curve.refuse("gelu_pytorch_tanh");
    }

    embedding(width);
    for (int64_t block = 0; block < blocks; ++block) {
      const std::string to = fmt::format("v.blk.{}.", block);
      const std::string from = fmt::format("blocks.{}.", block);
      affine(to + "ln1", from + "norm1", {width});
      affine(to + "attn_qkv", from + "attn.qkv", {3 * width, width});
      affine(to + "attn_out", from + "attn.proj", {width, width});
      affine(to + "ln2", from + "norm2", {width});
      affine(to + "ffn_up", from + "mlp.linear_fc1", {inner, width});
      affine(to + "ffn_down", from + "mlp.linear_fc2", {width, inner});
    }
    const int64_t joined = width * kMerge * kMerge;
    affine("v.post_ln", "merger.norm", {width});
    affine("mm.0", "merger.linear_fc1", {joined, joined});
    affine("mm.2", "merger.linear_fc2", {copy("projection_dim", "out_hidden_size"), joined});
    return std::move(tensors_);
  }

 private:
  int64_t copy(const std::string& key, const std::string& setting) {
    const int64_t value = config_[setting].count();
    keys_.set_integer("clip.vision." + key, value);
    return value;
  }

  Rows take(const std::string& source, const Checkpoint::Extents& shape) {
    return checkpoint_.take(std::string(Checkpoint::kTower) + source, shape);
  }

  void bias(const std::string& name, const std::string& source, int64_t length) {
    tensors_.push_back({name + ".bias", Precision::kExact, take(source + ".bias", {length})});
  }

  void affine(const std::string& name, const std::string& source,
              const Checkpoint::Extents& shape) {
    const Precision precision = shape.size() == 1 ? Precision::kExact : Precision::kMedium;
    tensors_.push_back({name + ".weight", precision, take(source, shape)});
    bias(name, source, shape.front());
  }

  /// A checkpoint has one kernel for both frames of a video, and GGUF has one for each.
  void embedding(int64_t width) {
    const int64_t patch = copy("patch_size", "patch_size");
    const Rows both = take("patch_embed.proj", {width, kChannels, kFrames, patch, patch});
    const auto side = static_cast<int>(patch);
    for (int64_t frame = 0; const char* name : {"v.patch_embd.weight", "v.patch_embd.weight.1"}) {
      const Order order = part_of_each(kFrames * patch, frame++ * patch, patch);
      tensors_.push_back({.name = name,
                          .precision = Precision::kExact,
                          .rows = pick_rows(both, both.count / kFrames, order),
                          .shape = {side, side, kChannels, static_cast<int>(width)}});
    }
    bias("v.patch_embd", "patch_embed.proj", width);

    const Settings entries = config_["num_position_embeddings"];
    const int64_t across = std::llround(std::sqrt(entries.count()));
    if (across * across != entries.count()) entries.refuse("a square number");
    keys_.set_integer("clip.vision.image_size", across * patch);
    tensors_.push_back(
        {"v.position_embd.weight", Precision::kExact, take("pos_embed", {entries.count(), width})});
  }

  Settings config_;
  Checkpoint& checkpoint_;
  Metadata& keys_;
  std::vector<ConvertedTensor> tensors_;
};

}  // namespace

std::vector<ConvertedTensor> convert_tower(const std::filesystem::path& folder,
                                           Checkpoint& checkpoint, Metadata& keys) {
  keys.set_string("general.architecture", "clip");
  keys.set_string("clip.projector_type", "qwen3vl_merger");
  keys.set_real("clip.vision.attention.layer_norm_epsilon", kEpsilon);
  const Settings config = Settings::read(folder / "config.json")["vision_config"];
  if (!config) config.refuse("the sizes of a vision tower");
  std::vector<ConvertedTensor> tensors = TowerConverter(config, checkpoint, keys).run();

  const Settings preprocessing = Settings::read(folder / "preprocessor_config.json");
  for (const std::string name : {"image_mean", "image_std"}) {
    MetadataValue::Reals colour;
    for (const Settings& value : preprocessing[name].items()) colour.push_back(value.real());
    if (colour.size() != kChannels) preprocessing[name].refuse("three numbers");
    keys.set("clip.vision." + name, {ValueType::kF32, true, std::move(colour)});
  }
  checkpoint.expect_all_taken(Checkpoint::kTower);
  return tensors;
}

}  // namespace lode
