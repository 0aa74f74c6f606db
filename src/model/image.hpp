// An image in a prompt: its way from pixels to vectors, and the ids that stand for it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/portable.hpp"
#include "image/picture.hpp"

namespace lode {

/// Requests with the same image share one. Tower::read makes it, and Tower::advance encodes it.
struct Image {
  const std::string digest;  // SHA-256 of all that its vectors depend on
  const image::Size grid;    // a position for each cell

  int positions() const { return static_cast<int>(grid.area()); }

  // Only the thread that runs passes may use the rest.
  image::Picture pixels;         // until the first step
  int steps = 0;                 // that the tower has done
  std::vector<float> patches{};  // the residual between steps
  std::vector<float> vectors{};  // after the last step: [positions, D]
};

struct PlacedImage {
  int start = 0;
  std::shared_ptr<Image> image;

  int end() const { return start + image->positions(); }
};

/// In a sequence, an image's positions have negative ids that spell its digest, over and over.
/// Whatever compares ids, as the conversation cache does, thereby compares images by content.
inline bool is_image_id(Token id) { return id < -1; }

/// False if the ids end so early in an image that they could also be another's.
bool tells_images_apart(std::span<const Token> ids);

/// Replaces each `placeholder` in `tokens` with the ids of the next image, and says where they are.
/// Rejects a number of placeholders that is not that of the images.
std::vector<PlacedImage> place_images(std::vector<Token>& tokens, Token placeholder,
                                      std::span<const std::shared_ptr<Image>> images);

}  // namespace lode
