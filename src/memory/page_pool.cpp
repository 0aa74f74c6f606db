#include "memory/page_pool.hpp"

#include <numeric>

#include "base/error.hpp"
#include "ops/batch.hpp"

namespace lode {

PagePool::PagePool(int pages) : free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

void PagePool::cover(PageTable& table, int positions) {
  const int missing = ceil_div(positions, kPageSize) - static_cast<int>(table.size());
  if (missing > free_pages()) {
    fail("{} positions need {} more pages of KV cache, but the plan left {}", positions, missing,
         free_pages());
  }
  for (int i = 0; i < missing; ++i) {
    table.push_back(free_.back());
    free_.pop_back();
  }
}

void PagePool::release(PageTable& table, int positions) {
  for (; std::ssize(table) > ceil_div(positions, kPageSize); table.pop_back()) {
    free_.push_back(table.back());
  }
}

}  // namespace lode
