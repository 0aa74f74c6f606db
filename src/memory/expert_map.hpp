// Where each routed expert lies, for those who watch.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "memory/expert_ranking.hpp"
#include "ops/offload.hpp"

namespace lode {

enum class Tier : uint8_t { kVram, kRam, kDisk };

/// An expert counts only in the fastest tier that has it.
struct ExpertMap {
  struct Total {
    int experts = 0;
    size_t file_bytes = 0;
  };

  int per_layer = 0;
  std::vector<Tier> tiers;        // by ExpertId; empty for a model without routed experts
  std::array<Total, 3> totals{};  // by Tier

  static ExpertMap of(std::span<const ExpertStacks> layers,
                      const std::function<Tier(ExpertId)>& tier_of);

  const Total& in(Tier tier) const { return totals[static_cast<size_t>(tier)]; }
};

/// Of an expert that is read through the system's file cache. One page stands for all of it.
Tier tier_in_file(std::span<const ExpertStacks> layers, ExpertId expert);

}  // namespace lode
