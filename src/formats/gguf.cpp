#include "formats/gguf.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "base/error.hpp"
#include "formats/gguf_header.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

constexpr std::array kCompanions = {"mtp", "mmproj", "ple-", "token-embd-"};

/// The inverse of `shard_path`.
struct ShardName {
  fs::path whole;
  int count = 0;
};

std::optional<ShardName> parse_shard_name(const fs::path& path) {
  constexpr std::string_view kPattern = "-00001-of-00003.gguf";
  const std::string name = path.string();
  if (name.size() < kPattern.size()) return std::nullopt;
  const size_t stem = name.size() - kPattern.size();
  if (name[stem] != '-') return std::nullopt;  // Windows has no path for part of a character
  const auto number_at = [&](size_t at) {
    int number = 0;
    std::from_chars(&name[stem + at], &name[stem + at + 5], number);
    return number;
  };
  ShardName parsed{name.substr(0, stem) + ".gguf", number_at(10)};
  if (shard_path(parsed.whole, number_at(1) - 1, parsed.count) != path) return std::nullopt;
  return parsed;
}

fs::path first_shard(const fs::path& path) {
  const auto name = parse_shard_name(path);
  return name ? shard_path(name->whole, 0, name->count) : path;
}

/// A file of the one model in a folder.
fs::path model_in(const fs::path& folder) {
  std::map<fs::path, fs::path> models;  // by first shard
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    const std::string name = path.filename().string();
    const auto starts = [&](std::string_view prefix) { return name.starts_with(prefix); };
    if (name.ends_with(".gguf") && std::ranges::none_of(kCompanions, starts)) {
      models.emplace(first_shard(path), path);
    }
  }
  if (error) reject("cannot list {}: {}", folder.string(), error.message());
  if (models.empty()) {
    reject(
        "{} holds no .gguf model. Name a GGUF file, or make one from a Hugging Face checkpoint "
        "with `lode convert`",
        folder.string());
  }
  if (models.size() > 1) {
    std::string names;
    for (const auto& [first, any] : models) names += " " + first.filename().string();
    reject("expected one model in {}, found {}. Name one of:{}", folder.string(), models.size(),
           names);
  }
  return models.begin()->second;
}

/// All files of the model that `path` is a file of.
std::vector<fs::path> files_of(const fs::path& path) {
  const auto name = parse_shard_name(path);
  if (!name || name->count < 1) return {path};
  std::vector<fs::path> paths;
  for (int i = 0; i < name->count; ++i) {
    paths.push_back(shard_path(name->whole, i, name->count));
    if (std::error_code ignored; !exists(paths.back(), ignored)) {
      reject("shard {} of {} is missing: expected {}. Download all shards into one folder", i + 1,
             name->count, paths.back().string());
    }
  }
  return paths;
}

}  // namespace

size_t TensorInfo::weights() const {
  size_t product = 1;
  for (const int length : shape) product *= static_cast<size_t>(length);
  return product;
}

Matrix Tensor::matrix() const {
  return {data().data(), type, extent(1) * extent(2) * extent(3), extent(0)};
}

MatrixStack Tensor::stack() const {
  const Matrix first = matrix().slice(0, extent(1));
  return {first, extent(2), stride != 0 ? stride : first.bytes()};
}

std::vector<float> Tensor::floats() const {
  std::vector<float> values(weights());
  if (stride == 0) {
    dequantise(type, data().data(), values);
    return values;
  }
  // Through the mapping, each value would wait for the disk, and bring many pages with it.
  for (size_t i = 0; i < values.size(); ++i)
    file->prefetch(file->bytes().subspan(offset + i * stride, sizeof(float)));
  for (size_t i = 0; i < values.size(); ++i)
    file->read(offset + i * stride, std::as_writable_bytes(std::span(&values[i], 1)));
  return values;
}

Gguf::Gguf(const fs::path& path) {
  std::error_code ignored;
  const auto paths = files_of(is_directory(path, ignored) ? model_in(path) : path);
  for (int64_t index = 0; const fs::path& shard : paths) {
    Metadata keys = add_file(shard);
    const int64_t count = std::max<int64_t>(keys.integer("split.count", 1), 1);
    const int64_t number = keys.integer("split.no", 0);
    if (count != std::ssize(paths) || number != index) {
      reject(
          "{} is named as file {} of {}, but its header makes it {} of {}. Give the shards "
          "their original names, such as model-00001-of-00003.gguf",
          shard.string(), index + 1, paths.size(), static_cast<uint64_t>(number) + 1, count);
    }
    if (index++ == 0) metadata_ = std::move(keys);
  }
  const int64_t expected = metadata_.integer("split.tensors.count", std::ssize(tensors_));
  if (expected != std::ssize(tensors_)) {
    reject(
        "expected {} tensors in the shards of {}, found {}. Download all shards again, from "
        "one version of the model",
        expected, paths.front().string(), tensors_.size());
  }
}

Metadata Gguf::add_file(const fs::path& path) {
  files_.push_back(std::make_unique<MappedFile>(path));
  gguf::Header header = gguf::read_header(*files_.back(), files_.size() > 1 ? &metadata_ : nullptr);
  for (Tensor& tensor : header.tensors) {
    if (!index_.emplace(tensor.name, tensors_.size()).second) {
      reject("{} is corrupt: tensor {} appears twice in the model. Download it again",
             path.string(), quote(tensor.name));
    }
    tensors_.push_back(std::move(tensor));
  }
  return std::move(header.metadata);
}

void Gguf::attach(std::unique_ptr<MappedFile> file, std::vector<Tensor> tensors) {
  files_.push_back(std::move(file));
  for (Tensor& tensor : tensors) {
    const auto [entry, is_new] = index_.emplace(tensor.name, tensors_.size());
    (is_new ? tensors_.emplace_back() : tensors_[entry->second]) = std::move(tensor);
  }
}

void Gguf::attach(const fs::path& path, std::string_view name) {
  auto file = std::make_unique<MappedFile>(path);
  std::vector<Tensor> tensors = gguf::read_header(*file, &metadata_).tensors;
  std::erase_if(tensors, [&](const Tensor& tensor) { return tensor.name != name; });
  if (tensors.empty()) reject("{} lacks the tensor {}: download it again", path.string(), name);
  attach(std::move(file), std::move(tensors));
}

const Tensor* Gguf::find(std::string_view name) const {
  const auto entry = index_.find(name);
  return entry == index_.end() ? nullptr : &tensors_[entry->second];
}

const Tensor& Gguf::tensor(std::string_view name) const {
  const Tensor* found = find(name);
  if (found == nullptr) {
    reject("{} lacks the tensor {}: download or convert the model again", path().string(), name);
  }
  return *found;
}

void Gguf::release(std::span<const std::byte> part) const {
  for (const auto& file : files_) file->release(part);
}

std::string identity_of(const Gguf& model) {
  std::string identity;
  for (const auto& file : model.files()) {
    identity += fmt::format("{} {} {}\n", fs::canonical(file->path()).string(), file->size(),
                            fs::last_write_time(file->path()).time_since_epoch().count());
  }
  return identity;
}

fs::path shard_path(const fs::path& whole, int index, int count) {
  std::string stem = whole.string();
  if (stem.ends_with(".gguf")) stem.erase(stem.rfind('.'));
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, index + 1, count);
}

}  // namespace lode
