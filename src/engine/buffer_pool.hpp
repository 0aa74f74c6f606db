// The RAM of the conversation cache.
#pragma once

#include <memory>
#include <vector>

#include "ops/backend.hpp"

namespace lode {

/// Buffers within a budget. One that nobody else holds goes out again, because pinning memory takes
/// far longer than filling it.
class BufferPool {
 public:
  BufferPool(Device& device, size_t budget) : device_(device), budget_(budget) {}

  size_t budget() const { return budget_; }
  size_t used() const { return used_; }

  /// Null if the buffers in use leave no room.
  std::shared_ptr<void> take(size_t bytes);
  /// Allocates one buffer if fewer than `count` of this size are spare and there is room.
  bool stock(size_t bytes, int count);

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    size_t bytes = 0;

    bool spare() const { return memory.use_count() == 1; }
  };

  std::shared_ptr<void> allocate(size_t bytes);

  Device& device_;
  size_t budget_;
  size_t used_ = 0;
  std::vector<Buffer> buffers_;
};

}  // namespace lode
