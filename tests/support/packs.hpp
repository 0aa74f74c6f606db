// Published packs: the tables of their tensors, and the forms that tiny models can take after them.
#pragma once

#include "formats/gguf.hpp"
#include "support/tiny_model.hpp"

namespace lode::test {

/// The tensors of a pack's files.
struct PackTable {
  std::string name;
  std::vector<std::vector<TensorInfo>> shards;

  /// The folder packs/ in the one that LODE_TEST_DATA names may hold such tables, as NAME.tsv with
  /// the columns name, shape, type and shard. Empty if it does not.
  static std::vector<PackTable> published();

  bool is_model() const { return !name.starts_with("mtp") && !name.starts_with("mmproj"); }
  Arch arch() const { return name.starts_with("qwen36") ? Arch::kQwen35Moe : Arch::kQwen4Exp; }

  /// Writes files of the real sizes, in which the weights are holes. Their keys come from a
  /// NAME.meta beside the tables. Returns the first shard.
  std::filesystem::path write_hollow(const std::filesystem::path& path) const;

  /// A tiny model whose tensors have the types of the pack's first layers.
  TinyModel cut_down() const;
};

/// The smallest sizes at which routed experts can have any type.
TinyModel pack_model(Arch arch = Arch::kQwen4Exp);

/// Declares the tensors rotated, with random signs. Their weights stay as they are.
void declare_rotated(Metadata& keys, const std::vector<TensorInfo>& tensors);

/// Gives a stack random scales.
void add_scales(TinyFile& file, const std::string& stack);

/// The model's main file, with what its types come with: the rotation of trellis experts, the
/// scales of NVFP4 experts, and FP8 numbers in an I8 table.
TinyFile pack_file(const TinyModel& model);

/// Writes such a file with NVFP4 experts and an FP8 table as Strata publishes it. The dense file's
/// own embedding is another. Returns that file.
std::filesystem::path write_as_strata(TinyFile file, const std::filesystem::path& folder);

}  // namespace lode::test
