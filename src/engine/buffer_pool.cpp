#include "engine/buffer_pool.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace lode {

std::shared_ptr<void> BufferPool::take(size_t bytes) {
  for (const Buffer& buffer : buffers_) {
    if (buffer.spare() && buffer.bytes == bytes) return buffer.memory;
  }
  while (used_ + bytes > budget_) {
    const auto spare = std::ranges::find_if(buffers_, &Buffer::spare);
    if (spare == buffers_.end()) return nullptr;
    used_ -= spare->bytes;
    buffers_.erase(spare);
  }
  return allocate(bytes);
}

bool BufferPool::stock(size_t bytes, int count) {
  const auto spares = std::ranges::count_if(
      buffers_, [&](const Buffer& buffer) { return buffer.spare() && buffer.bytes == bytes; });
  return spares < count && used_ + bytes <= budget_ && allocate(bytes) != nullptr;
}

std::shared_ptr<void> BufferPool::allocate(size_t bytes) {
  try {
    buffers_.push_back({device_.allocate_host(std::max<size_t>(bytes, 1)), bytes});
  } catch (const Error& error) {
    log_warning("the conversation cache stays at {} of RAM: {}", format_bytes(used_), error.what());
    budget_ = used_;
    return nullptr;
  }
  used_ += bytes;
  return buffers_.back().memory;
}

}  // namespace lode
