#include "support/packs.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "formats/gguf_layout.hpp"
#include "formats/gguf_writer.hpp"
#include "support/random.hpp"
#include "support/tiny_tower.hpp"

namespace lode::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTable = "per_layer_token_embd.weight";
constexpr const char* kEmbedding = "token_embd.weight";

fs::path tables_folder() {
  const char* folder = std::getenv("LODE_TEST_DATA");
  return folder != nullptr ? fs::path(folder) / "packs" : fs::path();
}

/// The fields of each line but the first.
std::vector<std::vector<std::string>> read_rows(const fs::path& path) {
  std::vector<std::vector<std::string>> rows;
  for (const std::string& line : split(read_file(path), '\n')) {
    if (!line.empty()) rows.push_back(split(line, '\t'));
  }
  rows.erase(rows.begin());
  return rows;
}

WeightType type_named(std::string_view name) {
  const auto found = std::ranges::find(expert_types(), name, &TypeInfo::name);
  if (found == expert_types().end()) fail("there is no type {}", name);
  return found->type;
}

/// Those of the architecture. The others name the model or hold its tokenizer.
Metadata read_keys(const fs::path& path) {
  Metadata keys;
  for (const auto& row : read_rows(path)) {
    const std::string& key = row[0];
    if (key == "general.architecture") keys.set_string(key, row[2]);
    if (!key.starts_with("qwen")) continue;
    if (row[1] == "f32") {
      keys.set_real(key, std::stod(row[2]));
      continue;
    }
    std::vector<int64_t> values;
    for (const std::string& value : split(row[2], ',')) values.push_back(std::stoll(value));
    keys.set(key, {ValueType::kI64, row[1].contains('['), values});
  }
  return keys;
}

Metadata tower_keys() {
  Metadata keys = tower_file({}).metadata;
  for (const auto& [key, value] : {std::pair{"projection_dim", 2560},
                                   {"block_count", 27},
                                   {"embedding_length", 1152},
                                   {"feed_forward_length", 4304},
                                   {"attention.head_count", 16},
                                   {"patch_size", 16},
                                   {"image_size", 768}})
    keys.set_integer(std::string("clip.vision.") + key, value);
  return keys;
}

/// Sets the keys that go with the types of these tensors.
void declare_types(Metadata& keys, std::vector<TensorInfo> tensors) {
  if (std::ranges::contains(tensors, WeightType::I8, &TensorInfo::type)) {
    keys.set_string("strata.ple.format", "f8_e4m3");
    keys.set_real("strata.ple.scale", 0.01);
  }
  std::erase_if(tensors, [](const TensorInfo& tensor) { return !is_trellis(tensor.type); });
  if (tensors.empty()) return;
  keys.set_integer("agention.trellis.state_bits", 15);
  declare_rotated(keys, tensors);
}

}  // namespace

std::vector<PackTable> PackTable::published() {
  std::set<fs::path> paths;
  std::error_code no_folder;
  for (const fs::path& path : fs::directory_iterator(tables_folder(), no_folder)) {
    if (path.extension() == ".tsv") paths.insert(path);
  }
  std::vector<PackTable> tables;
  for (const fs::path& path : paths) {
    PackTable& table = tables.emplace_back(path.stem().string());
    for (const auto& row : read_rows(path)) {
      const size_t shard = std::stoul(row[3]);
      table.shards.resize(std::max(table.shards.size(), shard));
      TensorInfo& tensor = table.shards[shard - 1].emplace_back(row[0], type_named(row[2]));
      for (const std::string& extent : split(row[1], ','))
        tensor.shape.push_back(std::stoi(extent));
    }
  }
  return tables;
}

fs::path PackTable::write_hollow(const fs::path& path) const {
  std::vector<TensorInfo> all;
  for (const auto& shard : shards) all.append_range(shard);
  const std::string sibling = arch() == Arch::kQwen4Exp ? "gsq-iq2_xs" : "qwen36-ud";
  Metadata keys = name.starts_with("mmproj")
                      ? tower_keys()
                      : read_keys(tables_folder() / ((is_model() ? sibling : name) + ".meta"));
  for (const TensorInfo& tensor : all) {
    if (tensor.name.ends_with("ffn_gate_inp.weight"))
      keys.set_integer(keys.string("general.architecture") + ".expert_count", tensor.extent(1));
  }
  declare_types(keys, all);

  const auto count = static_cast<int>(shards.size());
  const auto path_of = [&](int index) { return count > 1 ? shard_path(path, index, count) : path; };
  for (int index = 0; index < count; ++index, keys = {}) {
    keys.set_integer("split.no", index);
    keys.set_integer("split.count", count);
    keys.set_integer("split.tensors.count", std::ssize(all));
    const std::string header = header_of(keys, shards[index]);
    uint64_t size = header.size();
    for (const TensorInfo& tensor : shards[index])
      size = round_up(size, gguf::kAlignment) + tensor.bytes();
    write_file(path_of(index), header);
    fs::resize_file(path_of(index), size);
  }
  return path_of(0);
}

TinyModel PackTable::cut_down() const {
  TinyModel model = pack_model(arch());
  model.shards = static_cast<int>(shards.size());
  for (const auto& shard : shards) {
    for (const TensorInfo& tensor : shard) model.types[tensor.name] = tensor.type;
  }
  return model;
}

TinyModel pack_model(Arch arch) {
  TinyModel model = TinyModel::of(arch);
  model.query_heads = 2;
  model.kv_heads = 1;
  model.delta_key_heads = 1;
  model.delta_value_heads = 2;
  model.streams = 2;
  model.experts = 6;
  model.experts_used = 2;
  model.expert_width = arch == Arch::kQwen4Exp ? 128 : 256;
  model.draft = Draft::kNone;
  return model;
}

void declare_rotated(Metadata& keys, const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> names;
  std::vector<int64_t> widths;
  std::vector<int64_t> signs;
  Random random(1, "signs");
  for (const TensorInfo& tensor : tensors) {
    names.push_back(tensor.name);
    if (std::ranges::contains(widths, tensor.extent(0))) continue;
    widths.push_back(tensor.extent(0));
    for (int i = 0; i < tensor.extent(0); ++i) signs.push_back(2 * random.below(2) - 1);
  }
  keys.set_integer("prism.hadamard.version", 1);
  keys.set_integer("prism.hadamard.block_size", 128);
  keys.set_string("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard");
  keys.set_string("prism.hadamard.axis", "input-last-dimension");
  keys.set_string("prism.hadamard.sign_mode", "explicit");
  keys.set_integers("prism.hadamard.sign_widths", widths);
  keys.set_integers("prism.hadamard.sign_values", signs);
  keys.set_strings("prism.hadamard.weight_names", names);
}

void add_scales(TinyFile& file, const std::string& stack) {
  const int count = file.tensors.at(stack).shape.back();
  Random random(1, stack);
  std::vector<float> scales(count);
  for (float& scale : scales) scale = 0.4F + 1.5F * random.uniform();
  file.tensors[stack.substr(0, stack.rfind('.')) + ".scale"] = {
      WeightType::F32, {count}, encode_floats(WeightType::F32, scales)};
}

TinyFile pack_file(const TinyModel& model) {
  TinyModel drawn = model;
  const bool has_fp8 = model.types.contains(kTable) && model.types.at(kTable) == WeightType::I8;
  if (has_fp8) drawn.types.erase(kTable);
  TinyFile file = drawn.main_file();
  if (has_fp8) {
    TinyTensor& table = file.tensors.at(kTable);
    table.type = WeightType::I8;
    table.bytes = Random(1).bytes(static_cast<size_t>(table.shape[0]) * table.shape[1]);
    for (std::byte& byte : table.bytes) byte &= std::byte{0xFE};  // which leaves no NaN
  }
  std::vector<TensorInfo> tensors;
  tensors.reserve(file.tensors.size());
  for (const auto& [name, tensor] : file.tensors)
    tensors.push_back({name, tensor.type, tensor.shape});
  declare_types(file.metadata, tensors);
  for (const TensorInfo& tensor : tensors) {
    if (tensor.type == WeightType::NVFP4) add_scales(file, tensor.name);
  }
  return file;
}

fs::path write_as_strata(TinyFile file, const fs::path& folder) {
  std::vector<std::byte> records;
  for (int layer = 0; file.tensors.contains(fmt::format("blk.{}.ffn_up_exps.scale", layer));
       ++layer) {
    std::vector<TinyTensor> fields;
    for (const char* kind : {"weight", "scale"}) {
      for (const char* role : {"gate", "up", "down"}) {
        const std::string name = fmt::format("blk.{}.ffn_{}_exps.{}", layer, role, kind);
        fields.push_back(std::move(file.tensors.extract(name).mapped()));
      }
    }
    const size_t count = fields[0].shape.back();
    for (size_t expert = 0; expert < count; ++expert) {
      for (const TinyTensor& field : fields) {
        const size_t size = field.bytes.size() / count;
        records.append_range(std::span(field.bytes).subspan(expert * size, size));
      }
      records.resize(records.size() + sizeof(float));
    }
  }
  fs::create_directories(folder / "pack");
  write_file(folder / "pack" / "experts.bin", records);

  TinyFile table;
  for (const char* key : {"strata.ple.format", "strata.ple.scale"}) {
    table.metadata.set(key, file.metadata.entries().at(key));
    file.metadata.erase(key);
  }
  table.tensors.insert(file.tensors.extract(kTable));
  table.write(folder / "ple-fp8.gguf");

  TinyFile embedding;
  embedding.tensors[kEmbedding] = file.tensors.at(kEmbedding);
  embedding.write(folder / "token-embd-bf16.gguf");
  std::ranges::fill(file.tensors.at(kEmbedding).bytes, std::byte{0});
  return file.write(folder / "nvfp4-dense.gguf");
}

}  // namespace lode::test
