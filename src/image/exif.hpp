// Which way up a camera stored its picture.
#pragma once

#include <string_view>

namespace lode::image {

/// What to do to the stored pixels, in this order.
struct Orientation {
  bool transpose = false;
  bool flip_x = false;
  bool flip_y = false;
};

/// Metadata that cannot be read asks for nothing, since the pixels may still be sound.
Orientation read_orientation(std::string_view exif);

// The metadata in a file of these formats, whose decoders skip it. Empty if there is none.
std::string_view find_exif_in_jpeg(std::string_view file);
std::string_view find_exif_in_png(std::string_view file);

}  // namespace lode::image
