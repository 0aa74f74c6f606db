#include "model/config.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "ops/batch.hpp"

namespace lode {
namespace {

constexpr std::array<Architecture, 4> kArchitectures{{
    {.name = "qwen4exp", .hybrid = true, .experts = true, .hyper_connections = true},
    {.name = "qwen35moe", .hybrid = true, .experts = true},
    {.name = "qwen35", .hybrid = true},
    {.name = "llama"},
}};

// With these bounds, every product of sizes that the model forms fits an int.
constexpr int kMaxCount = 1 << 10;  // of layers, heads or streams
constexpr int kMaxHeadSize = 1 << 12;
constexpr int kMaxWidth = 1 << 18;
constexpr int kMaxContext = 1 << 24;
constexpr int kMaxPatch = 32;

/// How far back a ring of kHistory positions reaches while a window and its drafts are open.
constexpr int kMaxReach = kHistory - 2 * kMaxWindow;

constexpr std::string_view kMend = "the file is damaged, so download or convert it again";

/// The keys under an architecture's prefix.
class Keys {
 public:
  Keys(const Metadata& metadata, std::string_view prefix) : metadata_(metadata), prefix_(prefix) {}

  std::string name(std::string_view key) const { return fmt::format("{}.{}", prefix_, key); }
  bool has(std::string_view key) const { return metadata_.has(name(key)); }

  int integer(std::string_view key, int least, int most) const {
    return within(key, metadata_.integer(name(key)), least, most);
  }
  int size(std::string_view key, int most) const { return integer(key, 1, most); }
  int size(std::string_view key, int most, int fallback) const {
    return within(key, metadata_.integer(name(key), fallback), 1, most);
  }
  int multiple(std::string_view key, int step, int most) const {
    const int value = size(key, most);
    if (value % step != 0) {
      reject("{} should be a multiple of {}, but is {}: {}", name(key), step, value, kMend);
    }
    return value;
  }

  float positive(std::string_view key) const {
    const auto value = static_cast<float>(metadata_.real(name(key)));
    if (!std::isfinite(value) || value <= 0) {
      reject("{} should be positive, but is {}: {}", name(key), value, kMend);
    }
    return value;
  }

  /// A value above `floor` for each of red, green and blue.
  std::array<float, 3> colour(std::string_view key, double floor) const {
    const std::vector<double>& values = metadata_.reals(name(key));
    const auto sound = [&](double value) { return std::isfinite(value) && value > floor; };
    std::array<float, 3> colour{};
    if (values.size() != colour.size() || !std::ranges::all_of(values, sound)) {
      reject("{} should be three numbers above {}: {}", name(key), floor, kMend);
    }
    std::ranges::copy(values, colour.begin());
    return colour;
  }

  const std::vector<int64_t>& list(std::string_view key, size_t least) const {
    const std::vector<int64_t>& values = metadata_.integers(name(key));
    if (values.size() < least) {
      reject("{} should have {} entries, but has {}: {}", name(key), least, values.size(), kMend);
    }
    return values;
  }

  int within(std::string_view key, int64_t value, int least, int most) const {
    if (value < least || value > most) {
      reject("{} should be from {} to {}, but is {}: {}", name(key), least, most, value, kMend);
    }
    return static_cast<int>(value);
  }

  /// Rejects a key that asks for other arithmetic than the value `supported` does.
  void require(std::string_view key, int64_t supported) const {
    const int64_t value = metadata_.integer(name(key), supported);
    if (value != supported) refuse(key, supported, value);
  }
  void require(std::string_view key, std::string_view supported) const {
    const std::string value = metadata_.string(name(key), supported);
    if (value != supported) refuse(key, supported, value);
  }

 private:
  template <class Supported, class Found>
  [[noreturn]] void refuse(std::string_view key, Supported supported, const Found& found) const {
    reject("Lode computes only models whose {} is {}, but here it is {}: use another model",
           name(key), supported, found);
  }

  const Metadata& metadata_;
  std::string_view prefix_;
};

/// For a second file that must suit the model.
template <class Value>
void same(std::string_view what, const Value& expected, const Value& found) {
  if (expected != found) reject("its {} is {}, where the model's is {}", what, found, expected);
}

Architecture find_architecture(const std::string& name) {
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  reject("the model's architecture is '{}', which Lode does not run: use a model that is one of {}",
         name, known);
}

AttentionShape read_attention(const Keys& keys, bool hybrid, int width) {
  AttentionShape shape;
  const int heads = keys.size("attention.head_count", kMaxCount);
  shape.kv_heads = keys.size("attention.head_count_kv", heads, heads);
  shape.query_heads = keys.multiple("attention.head_count", shape.kv_heads, kMaxCount);
  shape.head_size = keys.size("attention.key_length", kMaxHeadSize, width / heads);
  shape.rope_size = keys.multiple("rope.dimension_count", 2, shape.head_size);
  shape.rope_base = keys.positive("rope.freq_base");
  shape.adjacent_pairs = !hybrid;
  shape.gated = hybrid;
  keys.require("attention.value_length", shape.head_size);
  keys.require("attention.sliding_window", 0);
  keys.require("rope.scaling.type", "none");
  return shape;
}

PlaceShape read_places(const Keys& keys) {
  constexpr std::string_view kSections = "rope.dimension_sections";
  if (!keys.has(kSections)) return {};
  const std::vector<int64_t>& pairs = keys.list(kSections, 3);
  return {keys.within(kSections, pairs[1], 0, kMaxHeadSize),
          keys.within(kSections, pairs[2], 0, kMaxHeadSize)};
}

DeltaNetShape read_delta_net(const Keys& keys, bool silu_gate) {
  DeltaNetShape shape;
  shape.key_heads = keys.size("ssm.group_count", kMaxCount);
  shape.value_heads = keys.multiple("ssm.time_step_rank", shape.key_heads, kMaxCount);
  shape.head_size = keys.size("ssm.state_size", kMaxHeadSize);
  shape.taps = keys.size("ssm.conv_kernel", kMaxReach);
  shape.silu_gate = silu_gate;
  keys.require("ssm.inner_size", int64_t{shape.value_heads} * shape.head_size);
  return shape;
}

void read_feed_forward(const Keys& keys, bool experts, Shape& shape) {
  if (!experts) {
    keys.require("expert_count", 0);
    shape.ffn_width = keys.size("feed_forward_length", kMaxWidth);
    return;
  }
  shape.experts.count = keys.size("expert_count", kMaxHeadSize);
  shape.experts.used = keys.size("expert_used_count", shape.experts.count);
  shape.experts.width = keys.size("expert_feed_forward_length", kMaxWidth);
  shape.ffn_width = keys.size("expert_shared_feed_forward_length", kMaxWidth);
}

std::vector<Mixer> read_mixers(const Keys& keys, bool hybrid, int layers) {
  std::vector<Mixer> mixers(layers, Mixer::kAttention);
  for (int layer = 0; hybrid && layer < layers; ++layer) {
    const bool recurrent = keys.has("attention.recurrent_layers")
                               ? keys.list("attention.recurrent_layers", layers)[layer] != 0
                               : (layer + 1) % keys.size("full_attention_interval", kMaxCount) != 0;
    if (recurrent) mixers[layer] = Mixer::kDeltaNet;
  }
  return mixers;
}

/// Gives an indexer to the attention layers that have a block size.
void read_indexer(const Keys& keys, Config& config) {
  constexpr std::string_view kRatios = "attention.compress_ratios";
  const std::vector<int64_t>& ratios = keys.list(kRatios, config.layers.size());
  const int block_size = keys.within(kRatios, std::ranges::max(ratios), 0, kMaxReach);
  if (block_size == 0) return;

  const auto upgrade = [&](Mixer& mixer, size_t block) {
    const int64_t ratio = ratios[std::min(block, ratios.size() - 1)];
    if (mixer != Mixer::kAttention || ratio == 0) return;
    keys.within(kRatios, ratio, block_size, block_size);
    mixer = Mixer::kIndexedAttention;
  };
  for (size_t block = 0; block < config.layers.size(); ++block)
    upgrade(config.layers[block], block);
  if (config.draft) upgrade(*config.draft, config.layers.size());

  config.shape.indexer = {
      .heads = keys.size("attention.indexer.head_count", kMaxCount),
      .head_size = keys.integer("attention.indexer.key_length", config.shape.attention.rope_size,
                                kMaxHeadSize),
      .block_size = block_size,
      .budget = keys.multiple("attention.indexer.top_k", block_size, kMaxContext)};
}

void read_ngram(const Keys& keys, Config& config) {
  if (!keys.has("ple.layers") || keys.list("ple.layers", 0).empty()) return;
  const std::vector<int64_t>& layers = keys.list("ple.layers", 1);
  if (layers.size() > 1) {
    reject("Lode computes one n-gram layer, but {} names {}: use another model",
           keys.name("ple.layers"), layers.size());
  }
  config.ngram_layer =
      keys.within("ple.layers", layers[0], 0, static_cast<int>(config.layers.size()) - 1);

  NgramShape& shape = config.shape.ngram;
  shape.order = keys.integer("ple.ngram_size", 2, kMaxReach);
  shape.heads = (shape.order - 1) * keys.size("ple.heads_per_ngram", kMaxCount);
  shape.taps = keys.size("ple.conv_kernel", kMaxReach / shape.order + 1);

  constexpr int kMaxInt = std::numeric_limits<int>::max();
  NgramHash& hash = config.ngram_hash;
  hash.boundary = keys.integer("ple.eos_token_id", 0, kMaxInt);
  const std::vector<int64_t>& multipliers = keys.list("ple.layer_multipliers", shape.order);
  hash.multipliers.assign(multipliers.begin(), multipliers.begin() + shape.order);
  for (int head = 0; head < shape.heads; ++head) {
    const auto entry = [&](std::string_view key, int least) -> uint64_t {
      return keys.within(key, keys.list(key, shape.heads)[head], least, kMaxInt);
    };
    hash.heads.push_back({entry("ple.head_offsets", 0), entry("ple.head_vocab_sizes", 1)});
  }
}

}  // namespace

Config read_config(const Metadata& metadata) {
  Config config;
  config.architecture = find_architecture(metadata.string("general.architecture"));
  const Architecture& architecture = config.architecture;
  const Keys keys(metadata, architecture.name);

  const bool has_draft =
      keys.has("nextn_predict_layers") && keys.integer("nextn_predict_layers", 0, 1) == 1;
  const int drafts = has_draft ? 1 : 0;
  const int layers = keys.integer("block_count", 1 + drafts, kMaxCount) - drafts;
  config.layers = read_mixers(keys, architecture.hybrid, layers);
  if (has_draft) config.draft = Mixer::kAttention;
  config.trained_context = keys.size("context_length", kMaxContext);

  Shape& shape = config.shape;
  shape.width = keys.size("embedding_length", kMaxWidth);
  shape.epsilon = keys.positive("attention.layer_norm_rms_epsilon");
  shape.attention = read_attention(keys, architecture.hybrid, shape.width);
  if (architecture.hybrid) shape.places = read_places(keys);
  if (architecture.hybrid) shape.delta_net = read_delta_net(keys, !architecture.hyper_connections);
  shape.delta_net.layers = static_cast<int>(std::ranges::count(config.layers, Mixer::kDeltaNet));
  shape.attention.layers = layers - shape.delta_net.layers;
  read_feed_forward(keys, architecture.experts, shape);
  if (architecture.hyper_connections) {
    shape.streams = keys.integer("hyper_connection.count", 2, kMaxCount);
    shape.low_rank = keys.size("hyper_connection.low_rank", kMaxWidth);
    read_indexer(keys, config);
    read_ngram(keys, config);
  }
  return config;
}

void check_draft_config(const Config& model, const Config& draft) {
  const Shape& ours = model.shape;
  const Shape& theirs = draft.shape;
  same("architecture", model.architecture.name, draft.architecture.name);
  if (!draft.draft) reject("it has no draft layer");
  same("number of layers", model.layers.size(), draft.layers.size());
  same("width", ours.width, theirs.width);
  same("number of streams", ours.streams, theirs.streams);
  same("number of query heads", ours.attention.query_heads, theirs.attention.query_heads);
  same("number of KV heads", ours.attention.kv_heads, theirs.attention.kv_heads);
  same("number of experts", ours.experts.count, theirs.experts.count);
  same("number of experts used", ours.experts.used, theirs.experts.used);
  if (draft.draft == Mixer::kIndexedAttention) {
    same("indexer's block size", ours.indexer.block_size, theirs.indexer.block_size);
  }
}

TowerConfig read_tower_config(const Metadata& metadata, const Config& model) {
  const auto expect = [&](std::string_view key, std::string_view value) {
    const std::string found = metadata.string(key, "");
    if (found != value)
      reject("its {} is {}, where Lode needs {}", key, quote(found), quote(value));
  };
  expect("general.architecture", "clip");
  expect("clip.projector_type", "qwen3vl_merger");
  if (model.shape.places.row_pairs == 0) reject("the model has no positions for images");

  const Keys keys(metadata, "clip.vision");
  TowerConfig config;
  config.output_width = keys.size("projection_dim", kMaxWidth);
  same("output width", model.shape.width, config.output_width);
  keys.require("spatial_merge_size", TowerConfig::kMerge);
  config.blocks = keys.size("block_count", kMaxCount);
  config.heads = keys.size("attention.head_count", kMaxCount);
  config.width = keys.multiple("embedding_length", 4 * config.heads, kMaxHeadSize);
  config.ffn_width = keys.size("feed_forward_length", kMaxWidth);
  config.patch = keys.size("patch_size", kMaxPatch);
  config.table_side = keys.multiple("image_size", config.patch, kMaxHeadSize) / config.patch;
  config.epsilon = keys.positive("attention.layer_norm_epsilon");
  config.mean = keys.colour("image_mean", -1);
  config.deviation = keys.colour("image_std", 0);
  return config;
}

}  // namespace lode
