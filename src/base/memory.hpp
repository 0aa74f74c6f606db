// Large allocations, and how much memory the machine has.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <utility>

namespace lode {

/// Page-aligned memory that reads as zeros, and takes RAM only where it has been written.
class Pages {
 public:
  enum class Size : bool {
    kHuge,   // faster to stream through, but one written byte can make 2 MiB resident
    kSmall,  // for memory of which much may stay unused
  };

  Pages() = default;
  explicit Pages(size_t bytes, Size size = Size::kHuge);
  ~Pages();
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }

 private:
  std::span<std::byte> bytes_;
};

/// The RAM that this process could take now without swapping, within its container's limit.
/// `root` is where /proc and /sys are found.
size_t free_ram_bytes(const std::filesystem::path& root = "/");

/// The largest resident set that this process has had.
size_t peak_resident_bytes();

}  // namespace lode
