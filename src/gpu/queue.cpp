#include "gpu/queue.hpp"

#include <algorithm>
#include <deque>

#include "gpu/knob.hpp"

namespace lode::gpu {
namespace {

constexpr size_t kLine = 128;

/// Weights that no kernel has been told to prefetch yet.
struct Pending {
  size_t reader;
  uintptr_t begin, end;
};

}  // namespace

void Queue::plan_prefetches(const Card& card) {
  const size_t window = card.l2_bytes * knob("K_WINDOW", 40) / 100;
  const size_t most_a_kernel = static_cast<size_t>(knob("K_QUOTA", 8)) << 20;
  const size_t most_a_block = static_cast<size_t>(knob("K_BLOCK", 128)) << 10;

  std::deque<Pending> pending;
  for (size_t i = 0; i < work_.size(); ++i) {
    for (const ByteRange& range : work_[i].weights) {
      const auto begin = reinterpret_cast<uintptr_t>(range.data);
      if (range.bytes == 0) continue;
      if (!pending.empty() && pending.back().reader == i && begin - pending.back().end <= 256) {
        pending.back().end = begin + range.bytes;
      } else {
        pending.push_back({i, begin / kLine * kLine, begin + range.bytes});
      }
    }
  }

  std::vector<size_t> fetched_for(work_.size());
  size_t ahead = 0;  // bytes that wait in the cache for their readers
  const size_t skip = knob("K_SKIP", 0);
  for (size_t i = 0; i < work_.size(); ++i) {
    ahead -= fetched_for[i];
    while (!pending.empty() && pending.front().reader <= i + skip) pending.pop_front();
    if (work_[i].expert_bytes != 0 && work_[i].stage != "experts down") continue;

    const Extent& grid = work_[i].grid;
    const size_t blocks = static_cast<size_t>(grid.x) * grid.y * grid.z;
    size_t quota = std::min({window - ahead, most_a_kernel, blocks * most_a_block}) / kLine * kLine;
    Stage& own = stage(i);
    while (quota != 0 && !pending.empty() && own.prefetches < Stage::kPrefetches) {
      Pending& next = pending.front();
      const size_t bytes = std::min(quota, round_up(next.end - next.begin, kLine));
      const size_t share = round_up(ceil_div(bytes, blocks), 16 * kLine);
      own.prefetch[own.prefetches++] = {reinterpret_cast<const uint8_t*>(next.begin),
                                        static_cast<uint32_t>(bytes), static_cast<uint32_t>(share)};
      quota -= bytes;
      ahead += bytes;
      fetched_for[next.reader] += bytes;
      next.begin += bytes;
      if (next.begin >= next.end) pending.pop_front();
    }
  }
}

void Queue::request_stamps(uint64_t* stamps) {
  for (size_t i = 0; i < launches_.size(); ++i) stage(i).stamp = stamps + i;
}

void Queue::clear() {
  launches_.clear();
  work_.clear();
}

}  // namespace lode::gpu
