// What the memory plan says of a model in the catalogue, before it is downloaded.
#pragma once

#include "hub/catalogue.hpp"
#include "memory/plan.hpp"

namespace lode {

/// A device, and what it has to give.
struct Host {
  const Device* device = nullptr;
  Room room;
  double bandwidth = 0;  // of its memory, in bytes a second
};

/// A model runs well if a coding agent's conversation fits, and its tokens can come at a good pace.
inline constexpr double kUsefulTokensPerSecond = 15;

enum class Fit : uint8_t { kTooLarge, kSlow, kWell };

/// An estimate that errs on the large side.
Footprint footprint_of(const Outline& outline, const Device& device);

/// Empty if make_plan refuses.
std::optional<Plan> try_plan(const Footprint& model, const Demand& demand, const Host& host);

/// The most tokens a second that the memory allows without drafting. Where the plan offloads, it
/// is an estimate for common text on a common desktop.
double speed_limit(const Footprint& model, const Plan& plan, const Host& host,
                   uint64_t token_bytes);

Fit fit_of(const Outline& outline, const Host& host);

/// The best general model that runs well on one of the hosts, or else the starter.
const CatalogueEntry& best_model(std::span<const Host> hosts);

}  // namespace lode
