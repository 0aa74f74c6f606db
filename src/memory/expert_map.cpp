#include "memory/expert_map.hpp"

#include "base/file.hpp"

namespace lode {

ExpertMap ExpertMap::of(std::span<const ExpertStacks> layers,
                        const std::function<Tier(ExpertId)>& tier_of) {
  ExpertMap map;
  for (const ExpertStacks& stacks : layers) {
    map.per_layer = stacks.front().count;
    size_t file_bytes = 0;
    for (const MatrixStack& stack : stacks) file_bytes += stack.first.bytes();
    for (int index = 0; index < map.per_layer; ++index) {
      map.tiers.push_back(tier_of(static_cast<ExpertId>(map.tiers.size())));
      Total& total = map.totals[static_cast<size_t>(map.tiers.back())];
      ++total.experts;
      total.file_bytes += file_bytes;
    }
  }
  return map;
}

Tier tier_in_file(std::span<const ExpertStacks> layers, ExpertId expert) {
  const int per_layer = layers.front().front().count;
  const Matrix gate = layers[expert / per_layer].front()[expert % per_layer];
  return is_cached(gate.data + gate.bytes() / 2) ? Tier::kRam : Tier::kDisk;
}

}  // namespace lode
