// What a model's metadata says about its arithmetic.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "formats/metadata.hpp"
#include "memory/ngram_hash.hpp"
#include "ops/shape.hpp"

namespace lode {

enum class Mixer : uint8_t {
  kDeltaNet,
  kAttention,
  kIndexedAttention,  // an indexer chooses the positions
};

/// The ways in which the architectures differ, apart from their sizes.
struct Architecture {
  std::string_view name;
  bool hybrid = false;  // Gated DeltaNet between gated attention layers with q and k norms
  bool experts = false;
  bool hyper_connections = false;  // and with them the indexer and the n-gram embedding
};

struct Config {
  Architecture architecture;
  Shape shape;  // without the draft layer and the vocabulary, which Model adds
  int trained_context = 0;
  std::vector<Mixer> layers;
  std::optional<Mixer> draft;  // block number layers.size(), if the file declares one
  std::optional<int> ngram_layer;
  NgramHash ngram_hash;
};

/// What an mmproj file says about its vision tower.
struct TowerConfig {
  /// A cell of the image has this many patches down and across, and becomes one position.
  static constexpr int kMerge = 2;

  int blocks = 0;
  int width = 0;
  int ffn_width = 0;
  int heads = 0;
  int output_width = 0;  // D
  int patch = 0;         // pixels down and across
  int table_side = 0;    // patches down and across the table of positions
  float epsilon = 0;
  std::array<float, 3> mean{}, deviation{};  // of red, green and blue, from 0 to 1

  int cell() const { return kMerge * patch; }
};

/// Rejects a key that is missing or out of range, and arithmetic that Lode does not implement.
Config read_config(const Metadata& metadata);

/// Rejects a draft file that was not made for a model with the configuration `model`.
void check_draft_config(const Config& model, const Config& draft);

/// Also rejects a tower that was not made for a model with the configuration `model`.
TowerConfig read_tower_config(const Metadata& metadata, const Config& model);

}  // namespace lode
