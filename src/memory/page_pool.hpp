// Hands out the pages of the KV cache.
#pragma once

#include <cstdint>
#include <vector>

namespace lode {

/// A sequence's pages, in the order of its positions.
using PageTable = std::vector<int32_t>;

/// Pages that were given back go out again first, so memory that is committed on first use grows
/// no more than it must.
class PagePool {
 public:
  explicit PagePool(int pages);

  /// Extends `table` until it covers this many positions.
  void cover(PageTable& table, int positions);
  /// Takes back the pages of `table` that so many positions do not need.
  void release(PageTable& table, int positions = 0);

  int free_pages() const { return static_cast<int>(free_.size()); }

 private:
  std::vector<int32_t> free_;  // the last goes out next
};

}  // namespace lode
