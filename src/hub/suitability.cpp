#include "hub/suitability.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace lode {
namespace {

// Bytes a second, at which a desktop fetches or computes missed experts, and reads them from an
// SSD.
constexpr double kHostBandwidth = 30e9;
constexpr double kDiskBandwidth = 2e9;

/// Each pass over a prompt reads from the disk all the experts that VRAM and RAM do not hold.
constexpr double kLeastHeld = 0.8;

/// Fits the published rates of an LRU cache over Flash-Next's routing: 33% with a tenth of the
/// experts, 17% with 22% of them, and 5% with half.
double miss_rate(double share) { return share < 1 ? 0.5 * std::exp(-4.7 * share) : 0; }

}  // namespace

Footprint footprint_of(const Outline& outline, const Device& device) {
  // A device may repack the dense weights. Taken together, they grow less than Q4_K does.
  const Matrix sample{.type = WeightType::Q4_K, .rows = 4096, .columns = 4096};
  const double growth = static_cast<double>(device.weight_bytes(sample, Use::kProduct)) /
                        static_cast<double>(sample.bytes());
  const auto dense = static_cast<size_t>(growth * static_cast<double>(outline.dense_bytes));
  Footprint model{outline.shape, outline.trained_context, outline.expert_bytes + dense};
  if (outline.expert_bytes == 0) return model;

  const size_t layers = outline.shape.attention.layers + outline.shape.delta_net.layers;
  const size_t matrix = outline.expert_bytes / (layers * outline.shape.experts.count * 3);
  model.experts.assign(layers, {3 * matrix, {matrix, matrix, matrix}});
  return model;
}

std::optional<Plan> try_plan(const Footprint& model, const Demand& demand, const Host& host) try {
  return make_plan(model, demand, *host.device, host.room);
} catch (const InputError&) {
  return std::nullopt;
}

double speed_limit(const Footprint& model, const Plan& plan, const Host& host,
                   uint64_t token_bytes) {
  double seconds = static_cast<double>(token_bytes) / host.bandwidth;
  const ExpertShares shares = ExpertShares::of(model, plan);
  const double seconds_a_byte = miss_rate(shares.on_card) / kHostBandwidth +
                                miss_rate(std::max(shares.on_card, shares.in_ram)) / kDiskBandwidth;
  for (const ExpertSize& size : model.experts) {
    seconds += seconds_a_byte * static_cast<double>(size.file_bytes()) * model.shape.experts.used;
  }
  return 1 / seconds;
}

Fit fit_of(const Outline& outline, const Host& host) {
  const Footprint model = footprint_of(outline, *host.device);
  const std::optional<Plan> plan =
      try_plan(model, {.context = std::min(kUsefulContext, outline.trained_context)}, host);
  if (!plan) return Fit::kTooLarge;
  const ExpertShares shares = ExpertShares::of(model, *plan);
  const bool is_slow =
      shares.on_card + shares.in_ram < kLeastHeld ||
      speed_limit(model, *plan, host, outline.token_bytes) < kUsefulTokensPerSecond;
  return is_slow ? Fit::kSlow : Fit::kWell;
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
