#include "hub/suitability.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace lode {

Footprint footprint_of(const Outline& outline, const Device& device) {
  // A device may repack the dense weights. Taken together, they grow less than Q4_K does.
  const Matrix sample{.type = WeightType::Q4_K, .rows = 4096, .columns = 4096};
  const double growth = static_cast<double>(device.weight_bytes(sample, Use::kProduct)) /
                        static_cast<double>(sample.bytes());
  const auto dense = static_cast<size_t>(growth * static_cast<double>(outline.dense_bytes));
  return {outline.shape, outline.trained_context, outline.expert_bytes + dense};
}

bool fits(const Footprint& model, const Demand& demand, const Host& host) try {
  make_plan(model, demand, *host.device, host.free_bytes);
  return true;
} catch (const InputError&) {
  return false;
}

Fit fit_of(const Outline& outline, const Host& host) {
  const Demand demand{.context = std::min(kUsefulContext, outline.trained_context)};
  if (!fits(footprint_of(outline, *host.device), demand, host)) return Fit::kTooLarge;
  const double ceiling = host.bandwidth / static_cast<double>(outline.token_bytes);
  return ceiling < kUsefulTokensPerSecond ? Fit::kSlow : Fit::kWell;
}

const CatalogueEntry& best_model(std::span<const Host> hosts) {
  // A smaller model on an earlier host, which is the faster, beats a larger one on a later host.
  for (const Host& host : hosts) {
    for (const CatalogueEntry& entry : catalogue()) {
      if (entry.release.name == kStarterModel) break;
      if (entry.is_general && fit_of(entry.outline, host) == Fit::kWell) return entry;
    }
  }
  return *find_in_catalogue(kStarterModel);
}

}  // namespace lode
