// A vision tower for a tiny model, and images to show it.
#pragma once

#include "image/picture.hpp"
#include "support/oracle.hpp"

namespace lode::test {

TinyFile tower_file(const TinyModel& model);

/// A PNG file of coloured squares with noise on them.
std::string random_png(image::Size size, uint64_t seed);

/// The tiny qwen4exp, reading text around two images. Its oracle's tokens have one kImagePad for
/// each image, its logits have a row for each of their positions, and it has no greedy tokens.
struct ImageFixture : Fixture {
  std::vector<std::string> images;  // a wide and a tall one, which need no resizing

  /// Writes the model, mmproj.gguf and image-N.png. Returns the model's path.
  std::filesystem::path write(const std::filesystem::path& folder) const;
};

const ImageFixture& image_fixture();

}  // namespace lode::test
