// From the bytes of a PNG, JPEG, WebP or GIF file to what a viewer would show.
#pragma once

#include <string_view>

#include "image/picture.hpp"

namespace lode::image {

inline constexpr size_t kMostPixels = size_t{8192} * 8192;

/// The size that `decode` would give, from the header alone. Rejects another format, a damaged
/// header, and more than kMostPixels.
Size measure(std::string_view file);

/// The first frame, upright and over white. Also rejects damaged pixels.
Picture decode(std::string_view file);

}  // namespace lode::image
