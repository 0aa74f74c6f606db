#include "image/exif.hpp"

#include <array>
#include <bit>
#include <cstdint>

namespace lode::image {
namespace {

constexpr std::string_view kExifMark{"Exif\0\0", 6};

/// An unsigned integer of `size` bytes, or 0 if they reach past the end.
size_t number_at(std::string_view bytes, size_t at, size_t size,
                 std::endian order = std::endian::big) {
  if (at + size > bytes.size()) return 0;
  size_t number = 0;
  for (size_t i = 0; i < size; ++i) {
    const size_t next = order == std::endian::big ? i : size - 1 - i;
    number = number << 8 | static_cast<uint8_t>(bytes[at + next]);
  }
  return number;
}

}  // namespace

Orientation read_orientation(std::string_view exif) {
  constexpr size_t kTag = 0x112;
  constexpr size_t kEntryBytes = 12;  // a tag, a type, a count and a value
  constexpr std::array<Orientation, 9> kByValue{{
      {},
      {},
      {.flip_x = true},
      {.flip_x = true, .flip_y = true},
      {.flip_y = true},
      {.transpose = true},
      {.transpose = true, .flip_x = true},
      {.transpose = true, .flip_x = true, .flip_y = true},
      {.transpose = true, .flip_y = true},
  }};

  if (exif.starts_with(kExifMark)) exif.remove_prefix(kExifMark.size());
  const std::endian order = exif.starts_with("II") ? std::endian::little : std::endian::big;
  const size_t directory = number_at(exif, 4, 4, order);
  const size_t entries = number_at(exif, directory, 2, order);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    const size_t value = number_at(exif, entry + 8, 2, order);
    if (number_at(exif, entry, 2, order) == kTag && value < kByValue.size()) return kByValue[value];
  }
  return {};
}

std::string_view find_exif_in_jpeg(std::string_view file) {
  constexpr size_t kApplication1 = 0xFFE1;
  constexpr size_t kScan = 0xFFDA;
  // A segment is a marker, a length that counts its own two bytes, and a body.
  for (size_t at = 2; at + 4 <= file.size() && number_at(file, at, 2) != kScan;) {
    const size_t length = number_at(file, at + 2, 2);
    const std::string_view body = file.substr(at + 4, length - 2);
    if (number_at(file, at, 2) == kApplication1 && body.starts_with(kExifMark)) return body;
    at += 2 + length;
  }
  return {};
}

std::string_view find_exif_in_png(std::string_view file) {
  // After the signature, a chunk is the length of its body, a name, the body and a checksum.
  for (size_t at = 8; at + 8 <= file.size();) {
    const size_t length = number_at(file, at, 4);
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, length);
    at += 12 + length;
  }
  return {};
}

}  // namespace lode::image
