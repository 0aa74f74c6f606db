#pragma once

#include <algorithm>

#include "base/portable.hpp"
#include "base/thread_pool.hpp"

namespace lode::cpu {

/// Work is cut into about this many tasks for each thread, so that a slow core takes fewer.
inline constexpr int kTasksPerThread = 4;

/// Calls `body(row)` for each row. Neighbours go to one thread, as they often share cache lines.
template <class Body>
void for_each_row(ThreadPool& pool, int rows, const Body& body) {
  const int batch = std::max(1, ceil_div(rows, pool.size() * kTasksPerThread));
  pool.run(ceil_div(rows, batch), [&](int task, int) {
    for (int row = task * batch; row < std::min(rows, (task + 1) * batch); ++row) body(row);
  });
}

}  // namespace lode::cpu
