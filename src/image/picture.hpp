#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lode::image {

struct Size {
  int height = 0;
  int width = 0;

  size_t area() const { return static_cast<size_t>(height) * static_cast<size_t>(width); }
  bool operator==(const Size&) const = default;
};

/// Opaque pixels of 8-bit red, green and blue, row by row from the top.
struct Picture {
  static constexpr int kChannels = 3;

  Picture() = default;
  explicit Picture(Size of) : size(of), values(of.area() * kChannels) {}

  uint8_t* at(int y, int x) { return &values[offset(y, x)]; }
  const uint8_t* at(int y, int x) const { return &values[offset(y, x)]; }
  size_t offset(int y, int x) const {
    return (static_cast<size_t>(y) * size.width + x) * kChannels;
  }

  Size size;
  std::vector<uint8_t> values;
};

}  // namespace lode::image
