#include "memory/page_pool.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ops/batch.hpp"

namespace lode {

void PagePool::cover(PageTable& table, int positions) {
  const int missing = ceil_div(positions, kPageSize) - static_cast<int>(table.size());
  if (missing > free_pages()) {
    fail("{} positions need {} more pages of KV cache, but the plan left {}", positions, missing,
         free_pages());
  }
  for (int i = 0; i < missing; ++i) {
    table.push_back(gaps_.empty() ? end_++ : gaps_.back());
    if (!gaps_.empty()) gaps_.pop_back();
  }
}

void PagePool::release(PageTable& table, int positions) {
  for (; std::ssize(table) > ceil_div(positions, kPageSize); table.pop_back()) {
    gaps_.push_back(table.back());
  }
  std::ranges::sort(gaps_, std::greater{});
  auto gap = gaps_.begin();
  for (; gap != gaps_.end() && *gap == end_ - 1; ++gap) --end_;
  gaps_.erase(gaps_.begin(), gap);
}

int PagePool::free_below(int page) const {
  const auto gaps = gaps_.end() - std::ranges::upper_bound(gaps_, page, std::greater{});
  return static_cast<int>(gaps) + std::max(page - end_, 0);
}

}  // namespace lode
