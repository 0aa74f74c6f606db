// Turns a Hugging Face checkpoint into a GGUF file.
#pragma once

#include <filesystem>
#include <string>

#include "formats/weight_type.hpp"

namespace lode {

struct Conversion {
  std::filesystem::path folder;  // with config.json, the tokenizer and .safetensors files
  std::filesystem::path out;
  /// BF16, Q8_0 or Q4_0, for the bulk of the weights. Sensitive tensors keep more bits.
  WeightType type = WeightType::BF16;
  /// Writes only the draft layer. A folder that holds nothing else implies it.
  bool only_draft = false;
  /// Writes only the vision tower, as an mmproj file.
  bool only_tower = false;
  std::string name{};  // of the model; by default the folder's
  int threads = 0;     // 0 for every core
};

/// Checks the whole checkpoint before it writes. The weights pass through a few megabytes of
/// memory, whatever their size. A vision tower is never in a model's own file.
void convert_checkpoint(const Conversion& conversion);

}  // namespace lode
