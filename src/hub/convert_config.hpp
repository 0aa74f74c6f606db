// From a checkpoint's config.json to GGUF metadata.
#pragma once

#include "formats/metadata.hpp"
#include "hub/settings.hpp"

namespace lode {

/// Sets general.architecture and the architecture's keys, apart from those that only the weights
/// give. Returns the architecture's name. Rejects a model that Lode would compute wrongly.
std::string convert_config(const Settings& config, bool with_draft, Metadata& keys);

/// Sets the general.sampling keys from generation_config.json.
void convert_sampling(const Settings& generation, Metadata& keys);

}  // namespace lode
