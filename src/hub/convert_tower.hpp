// From a checkpoint's vision tower to an mmproj file.
#pragma once

#include "hub/convert_tensors.hpp"

namespace lode {

/// Also sets the file's keys, from config.json and preprocessor_config.json in `folder`.
std::vector<ConvertedTensor> convert_tower(const std::filesystem::path& folder,
                                           Checkpoint& checkpoint, Metadata& keys);

}  // namespace lode
