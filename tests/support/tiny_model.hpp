// Small models with random weights, built from a seed:
//
//     const TempFolder folder;
//     TinyModel model = TinyModel::of(Arch::kQwen4Exp);
//     model.type = WeightType::Q4_K;
//     const Gguf file(model.write(folder.path()));
#pragma once

#include <filesystem>
#include <map>

#include "formats/metadata.hpp"
#include "formats/weight_type.hpp"
#include "support/tiny_tokenizer.hpp"

namespace lode::test {

enum class Arch : uint8_t { kQwen4Exp, kQwen35Moe, kQwen35, kLlama };

/// Where the draft layer is.
enum class Draft : uint8_t { kNone, kInFile, kSidecar };

struct TinyTensor {
  WeightType type = WeightType::F32;
  std::vector<int> shape;
  std::vector<std::byte> bytes;
};

/// The contents of a GGUF file, which a test may damage before it writes them.
struct TinyFile {
  Metadata metadata;
  std::map<std::string, TinyTensor> tensors;

  /// Returns the first shard.
  std::filesystem::path write(const std::filesystem::path& path, int shards = 1) const;
};

/// Every branch and gate is scaled to move the logits, whose standard deviation is 2 to 2.5.
struct TinyModel {
  /// The smallest model that has every part of the architecture, with the real head sizes.
  static TinyModel of(Arch arch);

  // Sizes. Those of a part that the architecture lacks are ignored.
  Arch arch = Arch::kQwen4Exp;
  uint64_t seed = 1;
  int vocabulary = 320;
  int context = 32768;
  int width = 256;
  int layers = 4;
  int attention_interval = 4;
  int query_heads = 4;
  int kv_heads = 2;
  int head_size = 256;
  int delta_key_heads = 2;
  int delta_value_heads = 6;
  int delta_head_size = 128;
  int ffn_width = 64;  // of the dense feed-forward, or of the shared expert
  int experts = 8;
  int experts_used = 3;
  int expert_width = 32;
  int streams = 4;
  int low_rank = 32;
  int indexer_heads = 4;
  int indexer_budget = 32;
  int ngram_layer = 1;
  int heads_per_ngram = 4;
  bool tied = false;  // no `output` tensor

  // Storage. While the types are F32, F16 or BF16, none of this changes what the model computes.
  /// A quantised type means random blocks. Rows too short for its blocks are IQ4_NL.
  WeightType type = WeightType::BF16;
  /// The same for routers, hyper-connections, the indexer and the delta net's α and β.
  WeightType precise_type = WeightType::BF16;
  std::map<std::string, WeightType> types{};  // of single tensors, in place of those two
  Draft draft = Draft::kSidecar;
  bool merged = false;  // projections of one input share a tensor
  int shards = 1;
  /// One channel in 64 is larger, and the weights that read it are as much smaller: 1,024 times in
  /// the input of each branch and in attention's values, and 131,072 times inside each
  /// feed-forward, which is far past the range of float16. Needs F32 or BF16.
  bool outliers = false;

  std::string arch_name() const;
  TinyFile main_file() const;
  TinyFile sidecar_file() const;
  /// Writes model.gguf or its shards, and mtp.gguf for a sidecar. Returns the first shard.
  std::filesystem::path write(const std::filesystem::path& folder) const;
};

}  // namespace lode::test
