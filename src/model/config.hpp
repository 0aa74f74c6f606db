// What a model's metadata says about its arithmetic.
#pragma once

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

/// Rejects a key that is missing or out of range, and arithmetic that Lode does not implement.
Config read_config(const Metadata& metadata);

/// Rejects a draft file that was not made for a model with the configuration `model`.
void check_draft_config(const Config& model, const Config& draft);

}  // namespace lode
