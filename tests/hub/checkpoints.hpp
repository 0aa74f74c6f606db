#pragma once

#include <nlohmann/json.hpp>

#include "support/tiny_model.hpp"

namespace lode::test {

/// A tiny F32 model as a Hugging Face checkpoint, made by undoing what a conversion does.
struct TinyCheckpoint {
  struct Entry {
    std::vector<int> shape;  // outermost first
    std::vector<std::byte> bytes;
    std::string type = "F32";
  };

  /// The draft layer keeps all its experts in two tensors, and the other layers have
  /// three for each expert. Published checkpoints come in both forms.
  explicit TinyCheckpoint(const TinyModel& model);

  /// The model's tower, as `tower_file` has it.
  void add_tower(const TinyModel& model);

  void write(const std::filesystem::path& folder) const;

  nlohmann::json config;
  nlohmann::json tokenizer;
  nlohmann::json preprocessing;  // null without a tower
  std::map<std::string, Entry> tensors;
};

}  // namespace lode::test
