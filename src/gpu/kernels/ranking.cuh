// Finding the largest of many values, with a whole block.
#pragma once

#include "gpu/kernels/basics.cuh"

namespace lode::gpu {

/// The sum over this lane and the ones before it.
LODE_DEVICE uint32_t running_sum(uint32_t value) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    const uint32_t earlier = shuffle(value, greater(lane() - step, 0));
    if (lane() >= step) value += earlier;
  }
  return value;
}

/// The sum over the block's threads before this one.
LODE_DEVICE uint32_t sum_before(uint32_t value, uint32_t (&partials)[kLanes]) {
  const uint32_t running = running_sum(value);
  if (lane() == kLanes - 1) partials[warp()] = running;
  sync_block();
  return running - value + warp_sum(lane() < warp() ? static_cast<int>(partials[lane()]) : 0);
}

struct Cut {
  uint32_t key;   // the largest at which the weight from there up reaches the target, else 0
  uint32_t ties;  // what the target lacks after the keys above that
};

/// Working memory for one call of `find_cut`.
struct CutSpace {
  static constexpr int kDigits = 4;
  static constexpr int kBins = 256;

  alignas(16) uint32_t bins[kDigits][kBins];
};

/// A radix selection. `for_each(visit)` calls `visit(key, weight)` for this thread's share of the
/// items. The weights are integers, so the result does not depend on the order of the sums.
template <class ForEach>
LODE_DEVICE Cut find_cut(uint32_t target, CutSpace& space, ForEach&& for_each) {
  constexpr int kOwn = CutSpace::kBins / kLanes;
  for (int i = thread(); i < CutSpace::kDigits * CutSpace::kBins; i += threads()) {
    space.bins[i / CutSpace::kBins][i % CutSpace::kBins] = 0;
  }
  sync_block();

  Cut cut = {0, target};
#pragma unroll 1
  for (int digit = 0; digit < CutSpace::kDigits; ++digit) {
    const int shift = 24 - 8 * digit;
    uint32_t* bins = space.bins[digit];  // from the largest digit down
    for_each([&](uint32_t key, uint32_t weight) {
      const uint32_t rest = (key ^ cut.key) >> shift;
      if (rest < CutSpace::kBins && weight != 0)
        atomic_add(&bins[CutSpace::kBins - 1 - rest], weight);
    });
    sync_block();

    // Every warp reads the bins, which spares the block a second barrier.
    const Words4 own[2] = {load<Words4>(bins + kOwn * lane()),
                           load<Words4>(bins + kOwn * lane() + 4)};
    uint32_t total = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) total += own[i / 4][i % 4];
    uint32_t above = running_sum(total) - total;
    int passed = 0;
    uint32_t passed_weight = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      above += own[i / 4][i % 4];
      if (above < cut.ties) {
        ++passed;
        passed_weight = above;
      }
    }
    passed = warp_sum(passed);
    if (passed == CutSpace::kBins) return {0, 0};
    cut.key |= static_cast<uint32_t>(CutSpace::kBins - 1 - passed) << shift;
    cut.ties -= warp_max(passed_weight);
  }
  return cut;
}

}  // namespace lode::gpu
