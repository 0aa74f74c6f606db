// From the image files of a request to the images in its prompt.
#pragma once

#include <list>
#include <mutex>

#include "model/image.hpp"
#include "text/chat.hpp"

namespace lode {

class Model;

/// It keeps the latest images, so that one that comes again is neither decoded nor encoded again.
/// Any thread may call it. Errors start with the file's name.
class ImageReader {
 public:
  /// An image becomes about `most_positions` at most. The model must outlive this.
  ImageReader(const Model& model, int most_positions);

  /// If not, the other functions reject any image, and say why.
  bool available() const;

  /// How many tokens `add` would lengthen a prompt by. It reads only the files' headers.
  size_t added_tokens(std::span<const ImageFile> files) const;
  /// `place_images` for these files. They are decoded now, but encoded
  /// only if a pass needs them.
  std::vector<PlacedImage> add(std::span<const ImageFile> files, std::vector<Token>& prompt);

 private:
  image::Size measure(const ImageFile& file) const;
  std::shared_ptr<Image> open(const ImageFile& file);

  const Model& model_;
  const int most_positions_;

  std::mutex mutex_;  // held while decoding too, so that one file's pixels are in memory at a time
  std::list<std::shared_ptr<Image>> latest_;  // the newest comes first
};

}  // namespace lode
