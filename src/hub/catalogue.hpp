// The models that Lode knows by a short name.
#pragma once

#include <span>
#include <string_view>

#include "hub/release.hpp"
#include "ops/shape.hpp"

namespace lode {

/// The name of a small model that runs on any machine.
inline constexpr std::string_view kStarterModel = "smollm2-135m";

/// Enough of a model to plan for it before it is downloaded.
struct Outline {
  Shape shape;
  int trained_context = 0;
  uint64_t expert_bytes = 0;  // the routed ones, with the draft layer's
  uint64_t dense_bytes = 0;   // all other weights but the n-gram table
  uint64_t token_bytes = 0;   // that decoding a token reads
  uint64_t table_bytes = 0;
};

struct CatalogueEntry {
  Release release;
  Outline outline;
  bool is_general = true;  // false for a specialist or a fine-tune, which is never the default
};

/// The better a general model is, the earlier it comes.
std::span<const CatalogueEntry> catalogue();
std::vector<std::string> catalogue_names();

/// Null if there is none of this name, in any case of letters.
const CatalogueEntry* find_in_catalogue(std::string_view name);

}  // namespace lode
