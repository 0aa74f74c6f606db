// Hands out the pages of the KV cache.
#pragma once

#include <cstdint>
#include <vector>

namespace lode {

/// A sequence's pages, in the order of its positions.
using PageTable = std::vector<int32_t>;

/// The page with the lowest number goes out first. Memory that is taken only as it fills then grows
/// no more than it must, and far pages (Capacity::far_pages) are used last.
class PagePool {
 public:
  explicit PagePool(int pages) : pages_(pages) {}

  /// Extends `table` until it covers this many positions.
  void cover(PageTable& table, int positions);
  /// Takes back the pages of `table` that so many positions do not need.
  void release(PageTable& table, int positions = 0);

  int free_pages() const { return free_below(pages_); }
  int free_below(int page) const;
  /// Every page from this one on is free.
  int end() const { return end_; }

 private:
  int pages_;
  int end_ = 0;
  std::vector<int32_t> gaps_;  // the free pages before the end, falling
};

}  // namespace lode
