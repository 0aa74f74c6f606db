#include "model/tower.hpp"

#include <set>

#include "base/error.hpp"
#include "base/sha256.hpp"
#include "image/decode.hpp"
#include "image/resize.hpp"
#include "model/tensor_reader.hpp"

namespace lode {
namespace {

/// A smaller image is enlarged to this.
constexpr int kLeastCells = 64;

Tower::Weights read_weights(const Gguf& file, const TowerConfig& config) {
  std::set<const Tensor*> read;
  const auto take = [&](const std::string& name, const std::vector<int>& shape) {
    const Tensor& tensor = file.tensor(name);
    check_shape(tensor, shape);
    return *read.insert(&tensor).first;
  };
  const auto affine = [&](const std::string& name, const std::vector<int>& shape) {
    return Tower::Affine{take(name + ".weight", shape), take(name + ".bias", {shape.back()})};
  };

  const int width = config.width;
  const int joined = width * TowerConfig::kMerge * TowerConfig::kMerge;
  const std::vector<int> kernel{config.patch, config.patch, image::Picture::kChannels, width};
  Tower::Weights weights{
      .frames = {take("v.patch_embd.weight", kernel), take("v.patch_embd.weight.1", kernel)},
      .patch_bias = take("v.patch_embd.bias", {width}),
      .positions = take("v.position_embd.weight", {width, config.table_side * config.table_side}),
      .blocks = {},
      .merger_norm = affine("v.post_ln", {width}),
      .merger_up = affine("mm.0", {joined, joined}),
      .merger_down = affine("mm.2", {joined, config.output_width})};
  for (int block = 0; block < config.blocks; ++block) {
    const std::string prefix = fmt::format("v.blk.{}.", block);
    weights.blocks.push_back({.attention_norm = affine(prefix + "ln1", {width}),
                              .qkv = affine(prefix + "attn_qkv", {width, 3 * width}),
                              .out = affine(prefix + "attn_out", {width, width}),
                              .ffn_norm = affine(prefix + "ln2", {width}),
                              .up = affine(prefix + "ffn_up", {width, config.ffn_width}),
                              .down = affine(prefix + "ffn_down", {config.ffn_width, width})});
  }
  for (const Tensor& tensor : file.tensors()) {
    if (!read.contains(&tensor)) reject("Lode's tower has no use for its tensor {}", tensor.name);
  }
  return weights;
}

}  // namespace

Tower::Tower(Gguf file, const Config& model)
    : file_(std::move(file)),
      config_(read_tower_config(file_.metadata(), model)),
      weights_(read_weights(file_, config_)),
      identity_(identity_of(file_)) {}

image::Size Tower::measure(std::string_view file, int most) const {
  return image::fit_cells(image::measure(file), config_.cell(), kLeastCells, most);
}

std::string Tower::digest(std::string_view file, image::Size grid) const {
  return sha256(fmt::format("{}{} {} {}", identity_, grid.height, grid.width, sha256(file)));
}

image::Picture Tower::read(std::string_view file, image::Size grid) const {
  return image::resize(image::decode(file),
                       {grid.height * config_.cell(), grid.width * config_.cell()});
}

}  // namespace lode
