#include "support/tiny_tower.hpp"

#include <png.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "support/random.hpp"
#include "support/tiny_weights.hpp"

namespace lode::test {

TinyFile tower_file(const TinyModel& model) {
  TinyFile file{{}, tower_tensors(model)};
  Metadata& keys = file.metadata;
  const std::string prefix = "clip.vision.";
  keys.set_string("general.architecture", "clip");
  keys.set_string("clip.projector_type", "qwen3vl_merger");
  keys.set_integer(prefix + "projection_dim", model.width);
  keys.set_integer(prefix + "block_count", kTinyTowerBlocks);
  keys.set_integer(prefix + "embedding_length", kTinyTowerWidth);
  keys.set_integer(prefix + "feed_forward_length", kTinyTowerFfnWidth);
  keys.set_integer(prefix + "attention.head_count", kTinyTowerHeads);
  keys.set_integer(prefix + "patch_size", kTinyPatch);
  keys.set_integer(prefix + "image_size", kTinyPatch * kTinyTableSide);
  keys.set_integer(prefix + "spatial_merge_size", 2);
  keys.set_real(prefix + "attention.layer_norm_epsilon", 1e-6);
  keys.set(prefix + "image_mean", {ValueType::kF32, true, MetadataValue::Reals{0.5, 0.375, 0.625}});
  keys.set(prefix + "image_std", {ValueType::kF32, true, MetadataValue::Reals{0.25, 0.5, 0.375}});
  return file;
}

std::string random_png(image::Size size, uint64_t seed) {
  constexpr int kSquare = 11;
  image::Picture picture(size);
  Random noise(seed);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      Random square(seed, fmt::format("{} {}", y / kSquare, x / kSquare));
      for (int c = 0; c < image::Picture::kChannels; ++c) {
        const int colour = square.below(224);
        picture.at(y, x)[c] = colour + noise.below(32);
      }
    }
  }

  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = size.width;
  png.height = size.height;
  png.format = PNG_FORMAT_RGB;
  std::string file(PNG_IMAGE_PNG_SIZE_MAX(png), '\0');
  png_alloc_size_t bytes = file.size();
  if (!png_image_write_to_memory(&png, file.data(), &bytes, 0, picture.values.data(), 0, nullptr)) {
    fail("cannot write a PNG: {}", png.message);
  }
  file.resize(bytes);
  return file;
}

std::filesystem::path ImageFixture::write(const std::filesystem::path& folder) const {
  tower_file(model).write(folder / "mmproj.gguf");
  for (int index = 0; const std::string& image : images) {
    write_file(folder / fmt::format("image-{}.png", index++), image);
  }
  return model.write(folder);
}

const ImageFixture& image_fixture() {
  static const ImageFixture fixture{
      {"qwen4exp_images", TinyModel::of(Arch::kQwen4Exp), "qwen4exp_images"},
      {random_png({224, 320}, 1), random_png({352, 192}, 2)}};
  return fixture;
}

}  // namespace lode::test
