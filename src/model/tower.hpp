// The vision tower in an mmproj file, which turns an image into vectors for the model.
#pragma once

#include <array>
#include <string_view>

#include "formats/gguf.hpp"
#include "model/config.hpp"
#include "model/image.hpp"

namespace lode {

class TowerOps;

/// Its weights stay in their mapped file, so it takes memory only while it works.
class Tower {
 public:
  /// Checks every key and shape, and that the tower was made for a model like this one.
  Tower(Gguf file, const Config& model);

  /// The cells that an image file becomes, judged from its header: about `most` at most.
  image::Size measure(std::string_view file, int most) const;
  /// The Image::digest of the file in such a grid.
  std::string digest(std::string_view file, image::Size grid) const;
  /// The pixels for an Image.
  image::Picture read(std::string_view file, image::Size grid) const;

  /// Does the next step of encoding: the embedding, a block or the merger. Between steps the device
  /// is free for other work. If it throws, the image is as it was.
  void advance(Image& image, TowerOps& ops) const;

  /// A matrix or a norm's gains, and the bias that is added to the result.
  struct Affine {
    const Tensor* weight = nullptr;
    const Tensor* bias = nullptr;
  };

  struct Block {
    Affine attention_norm, qkv, out;
    Affine ffn_norm, up, down;
  };

  struct Weights {
    std::array<const Tensor*, 2> frames{};  // the patch kernel for each frame of a video
    const Tensor* patch_bias = nullptr;
    const Tensor* positions = nullptr;
    std::vector<Block> blocks;
    Affine merger_norm, merger_up, merger_down;
  };

 private:
  Gguf file_;
  TowerConfig config_;
  Weights weights_;
  std::string identity_;
};

}  // namespace lode
