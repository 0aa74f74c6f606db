// A model's files, checked but not yet read.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "formats/gguf.hpp"
#include "memory/plan.hpp"
#include "model/config.hpp"
#include "model/tower.hpp"
#include "model/weights.hpp"

namespace lode {

class WeightSink;
struct ExpertSource;

/// The weights that decoding one token reads, without drafting.
struct TokenBytes {
  size_t dense = 0;
  size_t experts = 0;
  size_t head = 0;

  size_t total() const { return dense + experts + head; }
};

/// Opening one checks every key and shape, and reads no weight.
class Model {
 public:
  /// `draft` is the draft layer's file or folder, or kNoDraft. If it is empty, the layer is taken
  /// from the model's own file or from an mtp*.gguf beside it, where there is one. `tower` is
  /// the vision tower's file, or kNoTower, or empty for an mmproj*.gguf beside the model.
  explicit Model(const std::filesystem::path& path, std::string_view draft = kNoDraft,
                 std::string_view tower = kNoTower);

  static constexpr std::string_view kNoDraft = "off";
  static constexpr std::string_view kNoTower = "off";

  /// The model's own name for itself, or else its file's.
  std::string name() const;
  /// Tells the files of models and draft layers apart, without reading their weights.
  std::string identity() const;
  const Gguf& file() const { return file_; }
  const Config& config() const { return config_; }
  const Shape& shape() const { return config_.shape; }
  /// The file that holds the draft layer, or null if none is in use.
  const Gguf* draft_file() const;
  /// Null if the model has none.
  const Tensor* ngram_table() const { return ngram_table_; }
  /// Null if none is in use.
  const Tower* tower() const { return tower_ ? &*tower_ : nullptr; }
  /// With a tower, the placeholder that a chat template writes for an image.
  Token image_token() const { return image_token_; }

  /// Rejects an id outside the vocabulary, unless an image stands there. `what` names the ids in
  /// the message.
  void check_tokens(std::span<const Token> tokens, std::string_view what,
                    std::span<const PlacedImage> images = {}) const;
  /// Also rejects a prompt that is empty, or longer than `context` (0: the model's own limit).
  void check_prompt(std::span<const Token> tokens, int context,
                    std::span<const PlacedImage> images = {}) const;

  TokenBytes token_bytes() const;
  Footprint footprint(const Device& device) const;
  /// Divides the memory that is free now.
  Plan plan(const Device& device, const Demand& demand) const;
  /// Hands the weights to the backend, showing progress. Experts that the plan offloads stay in
  /// their files.
  Weights load(Backend& backend, const Plan& plan) const;
  ExpertSource experts() const;

 private:
  void read_vocabulary();
  void check_tensors();
  void find_draft(std::string_view draft);
  void attach_draft(const std::filesystem::path& path);
  void find_tower(std::string_view tower);
  void attach_tower(const std::filesystem::path& path);
  Weights pass_to(WeightSink& sink) const;

  Gguf file_;
  Config config_;
  std::optional<Gguf> sidecar_;
  const Tensor* ngram_table_ = nullptr;
  std::optional<Tower> tower_;
  Token image_token_ = kNoToken;
};

}  // namespace lode
