// Where a sweep keeps the experts that the card's cache lacks. It moves no bytes.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "memory/slot_cache.hpp"

namespace lode {

/// A buffer has a place for every expert of a layer. With two, the next layer's can arrive while
/// this one's are in use.
class Transit {
 public:
  /// One that is closed, and takes no room.
  Transit() = default;
  /// Takes as many buffers as fit between the offsets `first` and `end`.
  Transit(size_t first, size_t end, size_t layer_bytes, int experts)
      : first_(first),
        layer_bytes_(layer_bytes),
        buffers_(end - first >= 2 * layer_bytes ? 2 : 1, {.arrived = std::vector<bool>(experts)}) {}

  size_t bytes() const { return buffers_.size() * layer_bytes_; }
  bool is_open() const { return !buffers_.empty(); }
  bool looks_ahead() const { return buffers_.size() > 1; }

  /// The place of an expert of `size` bytes. It ends the stay of any other layer in its buffer.
  SlotCache::Spot place(int layer, int index, size_t size) {
    const size_t number = layer % buffers_.size();
    Buffer& buffer = buffers_[number];
    if (std::exchange(buffer.layer, layer) != layer) std::ranges::fill(buffer.arrived, false);
    const bool is_new = !buffer.arrived[index];
    buffer.arrived[index] = true;
    return {first_ + number * layer_bytes_ + index * size, is_new};
  }

 private:
  struct Buffer {
    int layer = -1;
    std::vector<bool> arrived;
  };

  size_t first_ = 0;
  size_t layer_bytes_ = 0;
  std::vector<Buffer> buffers_;
};

}  // namespace lode
