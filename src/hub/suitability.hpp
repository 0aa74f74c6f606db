// What the memory plan says of a model in the catalogue, before it is downloaded.
#pragma once

#include "hub/catalogue.hpp"
#include "memory/plan.hpp"

namespace lode {

/// A device, and what it has to give.
struct Host {
  const Device* device = nullptr;
  size_t free_bytes = 0;
  double bandwidth = 0;  // of its memory, in bytes a second
};

/// A model runs well if a coding agent's conversation fits, and its tokens can come at a good pace.
inline constexpr int kUsefulContext = 32 << 10;
inline constexpr double kUsefulTokensPerSecond = 15;

enum class Fit : uint8_t { kTooLarge, kSlow, kWell };

/// An estimate that errs on the large side.
Footprint footprint_of(const Outline& outline, const Device& device);

/// Whether make_plan accepts it.
bool fits(const Footprint& model, const Demand& demand, const Host& host);

Fit fit_of(const Outline& outline, const Host& host);

/// The best general model that runs well on one of the hosts, or else the starter.
const CatalogueEntry& best_model(std::span<const Host> hosts);

}  // namespace lode
