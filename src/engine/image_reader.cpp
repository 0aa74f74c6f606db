#include "engine/image_reader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "model/model.hpp"

namespace lode {
namespace {

/// Of the images that are kept: 320 MiB of vectors for Flash-Next.
constexpr int kKeptPositions = 32768;

template <class Work>
auto naming(const ImageFile& file, Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    reject("{}: {}", file.name, error.what());
  }
}

}  // namespace

ImageReader::ImageReader(const Model& model, int most_positions)
    : model_(model), most_positions_(most_positions) {}

bool ImageReader::available() const { return model_.tower() != nullptr; }

image::Size ImageReader::measure(const ImageFile& file) const {
  return naming(file, [&] {
    if (!available()) {
      reject("{} was opened without a vision tower: give its file to --mmproj, or send only text",
             model_.name());
    }
    return model_.tower()->measure(*file.bytes, most_positions_);
  });
}

size_t ImageReader::added_tokens(std::span<const ImageFile> files) const {
  size_t added = 0;
  for (const ImageFile& file : files) added += measure(file).area() - 1;
  return added;
}

std::vector<PlacedImage> ImageReader::add(std::span<const ImageFile> files,
                                          std::vector<Token>& prompt) {
  if (files.empty()) return {};
  std::vector<std::shared_ptr<Image>> images;
  images.reserve(files.size());
  for (const ImageFile& file : files) images.push_back(open(file));
  return place_images(prompt, model_.image_token(), images);
}

std::shared_ptr<Image> ImageReader::open(const ImageFile& file) {
  const image::Size grid = measure(file);
  const Tower& tower = *model_.tower();
  const std::string digest = tower.digest(*file.bytes, grid);

  const std::scoped_lock lock(mutex_);
  if (const auto known = std::ranges::find(latest_, digest, &Image::digest);
      known != latest_.end()) {
    latest_.splice(latest_.begin(), latest_, known);
  } else {
    latest_.push_front(std::make_shared<Image>(
        Image{digest, grid, naming(file, [&] { return tower.read(*file.bytes, grid); })}));
  }
  std::shared_ptr<Image> image = latest_.front();
  latest_.remove_if([kept = 0](const std::shared_ptr<Image>& each) mutable {
    return (kept += each->positions()) > kKeptPositions;
  });
  return image;
}

}  // namespace lode
