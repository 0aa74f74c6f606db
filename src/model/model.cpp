#include "model/model.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "memory/expert_files.hpp"
#include "model/layout.hpp"
#include "model/neighbours.hpp"
#include "model/strata_pack.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTokens = "tokenizer.ggml.tokens";
constexpr std::string_view kTokenTypes = "tokenizer.ggml.token_type";
constexpr std::string_view kImageToken = "<|image_pad|>";
constexpr int64_t kUnusedTokenType = 5;

size_t bytes_of(const StoredFrame& frame) {
  size_t values = frame.input_signs.size() + frame.hidden_signs.size();
  for (const Tensor* scales : {frame.gate_scales, frame.up_scales, frame.down_scales})
    values += scales != nullptr ? scales->weights() : 0;
  return values * sizeof(float);
}

/// Lists the weights, and reads none.
class Inventory : public WeightSink {
 public:
  struct Entry {
    Matrix weights;
    Use use = Use::kProduct;
    std::optional<int> experts;
  };

  Matrix take(const Matrix& weights, Use use) override {
    entries_.push_back({weights, use, {}});
    return weights;
  }
  MatrixStack take(const MatrixStack& weights) override {
    entries_.push_back({weights.first, Use::kProduct, weights.count});
    return weights;
  }
  Vector take(const Tensor& values) override {
    vector_bytes_ += values.weights() * sizeof(float);
    return {};
  }
  ExpertFrame take(StoredFrame frame) override {
    vector_bytes_ += bytes_of(frame);
    frames_.push_back(std::move(frame));
    return {};
  }

  const std::vector<StoredFrame>& frames() const { return frames_; }

  /// The sum of `bytes(entry)` over the matrices, and the size of the vectors.
  template <class Bytes>
  size_t total(Bytes bytes) const {
    size_t sum = vector_bytes_;
    for (const Entry& entry : entries_) sum += bytes(entry);
    return sum;
  }

 private:
  std::vector<Entry> entries_;
  std::vector<StoredFrame> frames_;
  size_t vector_bytes_ = 0;
};

/// Hands the weights to a backend, and lets go of the files' pages where it has made a copy.
class Loader : public WeightSink {
 public:
  Loader(const Model& model, Backend& backend, size_t bytes, bool offloads)
      : model_(model), backend_(backend), offloads_(offloads), progress_("Loading", bytes) {}

  Matrix take(const Matrix& weights, Use use) override {
    const Matrix adopted = backend_.adopt(weights, use);
    if (adopted.data != weights.data) release({weights.data, weights.bytes()});
    progress_.advance(weights.bytes());
    return adopted;
  }
  MatrixStack take(const MatrixStack& weights) override {
    if (offloads_) return weights;
    const MatrixStack adopted = backend_.adopt(weights);
    if (adopted.first.data != weights.first.data) {
      release({weights.first.data, weights[weights.count - 1].row(weights.first.rows)});
    }
    progress_.advance(weights.first.bytes() * weights.count);
    return adopted;
  }
  Vector take(const Tensor& values) override {
    progress_.advance(values.weights() * sizeof(float));
    const Vector adopted = backend_.adopt(Vector(values.floats()));
    release(values.data());
    return adopted;
  }
  ExpertFrame take(StoredFrame frame) override {
    progress_.advance(bytes_of(frame));
    const auto adopt = [&](const std::vector<float>& values) {
      return backend_.adopt(Vector(values));
    };
    return {adopt(frame.input_signs), adopt(frame.hidden_signs),
            adopt(StoredFrame::read(frame.gate_scales)), adopt(StoredFrame::read(frame.up_scales)),
            adopt(StoredFrame::read(frame.down_scales))};
  }

 private:
  void release(std::span<const std::byte> part) const {
    model_.file().release(part);
    if (const Gguf* draft = model_.draft_file()) draft->release(part);
  }

  const Model& model_;
  Backend& backend_;
  bool offloads_;
  Progress progress_;
};

std::vector<fs::path> draft_files_in(const fs::path& folder) {
  return files_named("mtp", {folder, folder / "MTP"});
}

/// Attaches the first file that suits, since one folder may hold the files of several models.
template <class Attach>
void attach_first(const std::vector<fs::path>& paths, Attach attach) {
  for (const fs::path& path : paths) {
    try {
      return attach(path);
    } catch (const InputError& error) {
      log_warning("{}", error.what());
    }
  }
}

}  // namespace

Model::Model(const fs::path& path, std::string_view draft, std::string_view tower) : file_(path) {
  try {
    config_ = read_config(file_.metadata());
    attach_strata_pack(file_, config_);
    read_vocabulary();
    check_tensors();
  } catch (const InputError& error) {
    reject("{}: {}", file_.path().string(), error.what());
  }
  find_draft(draft);
  find_tower(tower);
  if (config_.draft) ++config_.shape.attention.layers;
}

void Model::read_vocabulary() {
  const Metadata& metadata = file_.metadata();
  Shape& shape = config_.shape;
  shape.vocabulary = metadata.has(kTokens) ? static_cast<int>(metadata.strings(kTokens).size())
                                           : file_.tensor("token_embd.weight").extent(1);
  shape.emittable = shape.vocabulary;
  if (!metadata.has(kTokenTypes)) return;
  const std::vector<int64_t>& types = metadata.integers(kTokenTypes);
  if (std::cmp_not_equal(types.size(), shape.vocabulary)) {
    reject("there are {} tokens, but {} token types: download or convert the model again",
           shape.vocabulary, types.size());
  }
  while (shape.emittable > 1 && types[shape.emittable - 1] == kUnusedTokenType) --shape.emittable;
}

void Model::check_tensors() {
  Inventory inventory;
  TensorReader reader(file_, inventory);
  const Weights weights = read_weights(reader, config_);

  if (config_.ngram_layer) {
    uint64_t rows = 0;
    for (const auto& head : config_.ngram_hash.heads)
      rows = std::max(rows, head.offset + head.size);
    const Tensor& table = file_.tensor("per_layer_token_embd.weight");
    if (table.extent(0) * int64_t{shape().ngram.heads} != shape().width ||
        std::cmp_less(table.extent(1), rows)) {
      reject(
          "{} should have {} rows or more, {} of which hold {} values, but it has {} rows of {}: "
          "download or convert the model again",
          table.name, rows, shape().ngram.heads, shape().width, table.extent(1), table.extent(0));
    }
    if (table.type == WeightType::I8 && table.fp8_scale == 0) {
      reject(
          "{} is I8, but {} has no strata.ple.format to say what its bytes mean: use another "
          "n-gram table",
          table.name, table.file->path().string());
    }
    ngram_table_ = &table;
  }

  // A tensor left over, such as a bias, stands for arithmetic that the forward pass would skip.
  const std::string draft_prefix = fmt::format("blk.{}.", config_.layers.size());
  for (const Tensor& tensor : file_.tensors()) {
    if (reader.was_read(tensor) || &tensor == ngram_table_) continue;
    if (config_.draft && tensor.name.starts_with(draft_prefix)) continue;
    if (tensor.name.contains(".indexer.")) continue;  // of a dense layer
    if (is_input_scale(tensor)) continue;
    reject(
        "Lode's {} has no use for the tensor {}, and would compute this model wrongly: use "
        "another model",
        config_.architecture.name, tensor.name);
  }
  if (file_.find(draft_prefix + "nextn.eh_proj.weight") == nullptr) config_.draft.reset();
  if (config_.draft) read_draft_layer(reader, config_, weights);
}

void Model::find_draft(std::string_view draft) {
  if (draft == kNoDraft) {
    config_.draft.reset();
  } else if (!draft.empty()) {
    std::error_code unreadable;
    const std::vector<fs::path> files =
        fs::is_directory(draft, unreadable) ? draft_files_in(draft) : std::vector<fs::path>{draft};
    if (files.empty()) reject("{} holds no mtp*.gguf: give --mtp the draft layer's file", draft);
    attach_draft(files.front());
  } else if (!config_.draft) {
    attach_first(draft_files_in(fs::absolute(file_.path()).parent_path()),
                 [&](const fs::path& path) { attach_draft(path); });
  }
}

void Model::attach_draft(const fs::path& path) {
  Gguf sidecar(path);
  Config joined = config_;
  try {
    const Config own = read_config(sidecar.metadata());
    check_draft_config(config_, own);
    if (sidecar.metadata().has(kTokens) && file_.metadata().has(kTokens) &&
        sidecar.metadata().strings(kTokens) != file_.metadata().strings(kTokens)) {
      reject("its vocabulary is not the model's");
    }
    joined.draft = own.draft;
    Inventory inventory;
    TensorReader reader(sidecar, inventory);
    read_draft_layer(reader, joined, {});
  } catch (const InputError& error) {
    reject("{} is not a draft layer for {} ({}): give --mtp this model's own draft file, or 'off'",
           path.string(), file_.path().filename().string(), error.what());
  }
  config_ = std::move(joined);
  sidecar_ = std::move(sidecar);
}

void Model::find_tower(std::string_view tower) {
  if (tower.empty()) {
    attach_first(files_named("mmproj", {fs::absolute(file_.path()).parent_path()}),
                 [&](const fs::path& path) { attach_tower(path); });
  } else if (tower != kNoTower) {
    attach_tower(tower);
  }
}

void Model::attach_tower(const fs::path& path) {
  Gguf mmproj(path);
  try {
    Tower tower(std::move(mmproj), config_);
    const std::vector<std::string>& tokens = file_.metadata().strings(kTokens);
    const auto placeholder = std::ranges::find(tokens, kImageToken);
    if (placeholder == tokens.end()) reject("the model has no token {}", kImageToken);
    image_token_ = static_cast<Token>(placeholder - tokens.begin());
    tower_ = std::move(tower);
  } catch (const InputError& error) {
    reject("{} is not a vision tower for {} ({}): give --mmproj this model's own file, or 'off'",
           path.string(), file_.path().filename().string(), error.what());
  }
}

std::string Model::name() const {
  return file_.metadata().string("general.name", file_.path().stem().string());
}

std::string Model::identity() const {
  return identity_of(file_) + (draft_file() != nullptr ? identity_of(*draft_file()) : "");
}

const Gguf* Model::draft_file() const {
  if (!config_.draft) return nullptr;
  return sidecar_ ? &*sidecar_ : &file_;
}

void Model::check_tokens(std::span<const Token> tokens, std::string_view what,
                         std::span<const PlacedImage> images) const {
  int text = 0;  // where the next run of it starts
  for (const PlacedImage& image : images) {
    check_tokens(tokens.first(image.start).subspan(text), what);
    text = image.end();
  }
  for (const Token token : tokens.subspan(text)) {
    if (token < 0 || token >= shape().vocabulary) {
      reject("{} has the token id {}, but this model's ids are 0 to {}: use its own tokenizer",
             what, token, shape().vocabulary - 1);
    }
  }
}

void Model::check_prompt(std::span<const Token> tokens, int context,
                         std::span<const PlacedImage> images) const {
  const int limit = context > 0 ? context : config_.trained_context;
  if (tokens.empty()) reject("the prompt is empty: it needs at least one token");
  if (std::ssize(tokens) > limit) {
    reject("the prompt has {} tokens, but the context holds {}: shorten it{}", tokens.size(), limit,
           limit < config_.trained_context ? ", or raise --max-context" : "");
  }
  check_tokens(tokens, "the prompt", images);
}

Weights Model::pass_to(WeightSink& sink) const {
  TensorReader reader(file_, sink);
  Weights weights = read_weights(reader, config_);
  if (const Gguf* file = draft_file()) {
    TensorReader draft_reader(*file, sink);
    weights.draft = read_draft_layer(draft_reader, config_, weights);
  }
  return weights;
}

TokenBytes Model::token_bytes() const {
  Inventory inventory;
  TensorReader reader(file_, inventory);
  const Weights weights = read_weights(reader, config_);
  TokenBytes bytes;
  bytes.head = weights.head.bytes();
  for (const Block& block : weights.blocks) {
    if (const auto* experts = std::get_if<ExpertWeights>(&block.ffn)) {
      bytes.experts +=
          shape().experts.used *
          (experts->gate.first.bytes() + experts->up.first.bytes() + experts->down.first.bytes());
    }
  }
  bytes.dense = inventory.total([](const Inventory::Entry& entry) {
    return entry.experts || entry.use == Use::kLookup ? 0 : entry.weights.bytes();
  }) - bytes.head;
  return bytes;
}

ExpertSource Model::experts() const {
  ExpertSource source;
  Inventory inventory;
  const Weights weights = pass_to(inventory);
  const auto add = [&](const Block& block) {
    if (const auto* experts = std::get_if<ExpertWeights>(&block.ffn)) {
      source.layers.push_back({experts->gate, experts->up, experts->down});
    }
  };
  std::ranges::for_each(weights.blocks, add);
  if (weights.draft) add(weights.draft->block);
  source.frames = inventory.frames();
  for (const auto& file : file_.files()) source.files.push_back(file.get());
  if (!sidecar_) return source;
  for (const auto& file : sidecar_->files()) source.files.push_back(file.get());
  return source;
}

Footprint Model::footprint(const Device& device) const {
  Footprint footprint{.shape = shape(),
                      .trained_context = config_.trained_context,
                      .has_draft_layer = draft_file() != nullptr};
  Inventory inventory;
  pass_to(inventory);
  footprint.weight_bytes = inventory.total([&](const Inventory::Entry& entry) {
    footprint.has_i8_experts |= entry.experts && entry.weights.type == WeightType::I8;
    return entry.experts ? 0 : device.weight_bytes(entry.weights, entry.use);
  });
  const ExpertSource source = experts();
  for (const ExpertStacks& stacks : source.layers) {
    footprint.experts.push_back(ExpertSize::of(stacks, device));
    footprint.weight_bytes += footprint.experts.back().on_card * source.experts();
  }
  if (footprint.has_draft_layer && source.can_be_narrowed())
    footprint.narrow_draft = ExpertSize::of(source.narrowed().layers.back(), device);
  return footprint;
}

Plan Model::plan(const Device& device, const Demand& demand) const {
  return make_plan(footprint(device), demand, device, Room::of(device));
}

Weights Model::load(Backend& backend, const Plan& plan) const {
  Inventory inventory;
  pass_to(inventory);
  const size_t bytes = inventory.total([&](const Inventory::Entry& entry) {
    return entry.experts && plan.offloads() ? 0 : entry.weights.bytes() * entry.experts.value_or(1);
  });
  Loader loader(*this, backend, bytes, plan.offloads());
  return pass_to(loader);
}

}  // namespace lode
