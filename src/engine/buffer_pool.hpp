// The RAM of the conversation cache.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "ops/backend.hpp"

namespace lode {

/// Buffers within a budget, pinned where the device can do that. One that nobody else holds goes
/// out again, because getting memory from the system takes far longer than filling it.
class BufferPool {
 public:
  struct Stock {
    size_t bytes = 0;
    int count = 0;
  };

  BufferPool(Device& device, size_t budget) : device_(device), budget_(budget) {}

  // Any thread may call these two.
  size_t budget() const;
  size_t used() const;

  /// From now on a thread keeps so many buffers spare, as far as the budget allows.
  void keep(std::vector<Stock> stocks);
  /// Null if the buffers in use leave no room. Only this calls the device.
  std::shared_ptr<void> take(size_t bytes);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Buffer {
    size_t bytes = 0;
    std::shared_ptr<Pages> pages;
    std::shared_ptr<void> pin{};  // after the pages, so that it ends first

    bool spare() const { return pages.use_count() == 1; }
  };

  Buffer* allocate(size_t bytes, Lock& lock);
  bool lacks(const Stock& stock) const;
  void restock(const std::stop_token& stop, const std::vector<Stock>& stocks);

  Device& device_;

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable_any changed_;
  size_t budget_;
  size_t used_ = 0;
  size_t coming_ = 0;  // the part of `used_` that is being allocated
  std::list<Buffer> buffers_;

  std::jthread stocker_;  // last, so that it ends before the rest is destroyed
};

}  // namespace lode
