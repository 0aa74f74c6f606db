// What each file format supplies to decode.cpp.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "image/picture.hpp"

namespace lode::image {

/// Red, green, blue, and an opacity that they are not multiplied by.
using Rgba = std::array<uint8_t, 4>;

struct Header {
  Size size;                // as stored
  std::string_view exif{};  // a part of the file; empty if it has none
};

/// The functions reject a damaged file, with their library's words for what is wrong.
struct Codec {
  std::string_view name;
  bool (*recognises)(std::string_view file);
  Header (*read_header)(std::string_view file);
  /// Draws the first frame on a transparent canvas of the header's size.
  void (*draw)(std::string_view file, std::span<Rgba> canvas);
};

extern const Codec kPng, kJpeg, kWebp, kGif;

inline const uint8_t* unsigned_bytes(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

/// a · b, where 255 stands for 1.
inline uint8_t times(int a, int b) { return static_cast<uint8_t>((a * b + 127) / 255); }

}  // namespace lode::image
