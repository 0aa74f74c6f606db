#pragma once

#include <set>

#include "formats/safetensors.hpp"
#include "hub/rows.hpp"

namespace lode {

/// The tensors in a Hugging Face checkpoint. Names lack the prefixes `model.` and
/// `language_model.`, and the suffix `.weight`.
class Checkpoint {
 public:
  using Extents = std::vector<int64_t>;  // outermost first

  /// What the names of the vision tower's tensors start with.
  static constexpr std::string_view kTower = "visual.";

  explicit Checkpoint(const std::filesystem::path& folder);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// The first extent of a tensor.
  int64_t length_of(const std::string& name) const;

  // Each rejects a tensor that is missing, or of another shape or type.
  Rows take(const std::string& name, const Extents& shape);
  std::vector<int64_t> take_integers(const std::string& name, int64_t count);

  /// Rejects a tensor that was never taken, since the model would compute something else without
  /// it. Only names that start with `prefix` count, and the tower's only if that is kTower.
  void expect_all_taken(std::string_view prefix) const;

  void release() const { files_.release(); }

 private:
  const SafeTensor& find(const std::string& name) const;
  const SafeTensor& claim(const std::string& name, const Extents& shape);

  std::filesystem::path folder_;
  Safetensors files_;
  std::map<std::string, const SafeTensor*> tensors_;
  std::set<std::string> taken_;
};

}  // namespace lode
