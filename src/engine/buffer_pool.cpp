#include "engine/buffer_pool.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace lode {
namespace {

constexpr size_t kSystemPage = 4096;

/// Memory that the system has handed over already, rather than when it is first written.
std::shared_ptr<Pages> resident_pages(size_t bytes) {
  auto pages = std::make_shared<Pages>(round_up(std::max<size_t>(bytes, 1), kSystemPage));
  for (size_t at = 0; at < pages->size(); at += kSystemPage) pages->data()[at] = {};
  return pages;
}

}  // namespace

size_t BufferPool::budget() const {
  const Lock lock(mutex_);
  return budget_;
}

size_t BufferPool::used() const {
  const Lock lock(mutex_);
  return used_;
}

void BufferPool::keep(std::vector<Stock> stocks) {
  stocker_ = std::jthread(std::bind_front(&BufferPool::restock, this), std::move(stocks));
}

std::shared_ptr<void> BufferPool::take(size_t bytes) {
  Lock lock(mutex_);
  Buffer* buffer = nullptr;
  while (buffer == nullptr) {
    const auto fitting = std::ranges::find_if(
        buffers_, [&](const Buffer& each) { return each.spare() && each.bytes == bytes; });
    if (fitting != buffers_.end()) {
      buffer = &*fitting;
    } else if (used_ + bytes <= budget_) {
      buffer = allocate(bytes, lock);
    } else if (const auto spare = std::ranges::find_if(buffers_, &Buffer::spare);
               spare != buffers_.end()) {
      used_ -= spare->bytes;
      buffers_.erase(spare);
    } else if (coming_ > 0) {
      changed_.wait(lock);
    } else {
      return nullptr;
    }
  }
  if (!buffer->pin) buffer->pin = device_.pin(buffer->pages->as<std::byte>());
  changed_.notify_all();
  return {buffer->pages, buffer->pages->data()};
}

/// Null if the system refuses, and then the budget shrinks to what is in use.
BufferPool::Buffer* BufferPool::allocate(size_t bytes, Lock& lock) {
  used_ += bytes;
  coming_ += bytes;
  lock.unlock();
  std::shared_ptr<Pages> pages;
  try {
    pages = resident_pages(bytes);
  } catch (const Error& error) {
    log_warning("the conversation cache cannot grow: {}", error.what());
  }
  lock.lock();
  coming_ -= bytes;
  changed_.notify_all();
  if (pages) return &buffers_.emplace_back(bytes, std::move(pages));
  budget_ = used_ -= bytes;
  return nullptr;
}

bool BufferPool::lacks(const Stock& stock) const {
  const auto fits = [&](const Buffer& each) { return each.spare() && each.bytes == stock.bytes; };
  return used_ + stock.bytes <= budget_ && std::ranges::count_if(buffers_, fits) < stock.count;
}

void BufferPool::restock(const std::stop_token& stop, const std::vector<Stock>& stocks) {
  Lock lock(mutex_);
  auto wanted = stocks.end();
  const auto find_wanted = [&] {
    wanted = std::ranges::find_if(stocks, [&](const Stock& stock) { return lacks(stock); });
    return wanted != stocks.end();
  };
  while (changed_.wait(lock, stop, find_wanted) && !stop.stop_requested()) {
    allocate(wanted->bytes, lock);
  }
}

}  // namespace lode
