// Activations in host memory.
#pragma once

#include <span>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/portable.hpp"

namespace lode::host {

/// The product of some sizes, which may not fit an int.
template <class... Sizes>
constexpr size_t product(Sizes... sizes) {
  return (size_t{1} * ... * static_cast<size_t>(sizes));
}

/// Run number `index` of `size` values.
template <class T>
std::span<T> part(std::span<T> values, int index, int size) {
  return values.subspan(product(index, size), product(size));
}

/// A view of `count` rows of `width` values, end to end.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;

  std::span<float> all() const { return {data, product(count, width)}; }
  std::span<float> operator[](int row) const { return part(all(), row, width); }
  Rows slice(int first, int rows) const { return {data + product(first, width), rows, width}; }
  /// The same values, with each row cut into `parts`.
  Rows split(int parts) const { return {data, count * parts, width / parts}; }
};

/// Rows with memory of their own, which starts as zeros.
class OwnedRows : public Rows {
 public:
  OwnedRows(int rows, int size)
      : Rows{nullptr, rows, size}, pages_(product(rows, size, sizeof(float))) {
    data = pages_.as<float>().data();
  }

 private:
  Pages pages_;
};

/// Hands out pieces of one allocation, each aligned to a cache line, until it is cleared.
class Arena {
 public:
  static constexpr size_t kAlignment = 64;

  /// Has room for `bytes`, in at most kPieces pieces.
  explicit Arena(size_t bytes) : pages_(bytes + kPieces * kAlignment, Pages::Size::kSmall) {}

  template <class T>
  std::span<T> take(size_t count) {
    const size_t bytes = round_up(count * sizeof(T), kAlignment);
    if (bytes > pages_.size() - used_) {
      fail("an operation needs {} bytes of working memory, but {} were planned", used_ + bytes,
           pages_.size());
    }
    T* const piece = reinterpret_cast<T*>(pages_.data() + used_);
    used_ += bytes;
    return {piece, count};
  }

  Rows rows(int count, int width) {
    return {take<float>(product(count, width)).data(), count, width};
  }
  void clear() { used_ = 0; }

 private:
  static constexpr size_t kPieces = 64;

  Pages pages_;
  size_t used_ = 0;
};

}  // namespace lode::host
