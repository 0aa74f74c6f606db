#include "ops/image_rows.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ops/host/rows.hpp"

namespace lode {

Place place_of(int position, std::span<const ImageRows> images) {
  int lag = 0;  // of the places behind the positions
  for (const ImageRows& image : images) {
    if (position < image.start) break;
    if (position < image.end()) {
      const int corner = image.start - lag;
      const int index = position - image.start;
      return {corner, corner + index / image.width, corner + index % image.width};
    }
    lag += image.height * image.width - std::max(image.height, image.width);
  }
  return {position - lag, position - lag, position - lag};
}

std::span<const float> vector_at(int position, std::span<const ImageRows> images, int size) {
  const auto image = std::ranges::upper_bound(images, position, {}, &ImageRows::end);
  if (image == images.end() || position < image->start) return {};
  if (image->vectors.size() != host::product(image->height, image->width, size)) {
    fail("a pass reads position {}, but the image there has not been encoded", position);
  }
  return host::part(image->vectors, position - image->start, size);
}

}  // namespace lode
