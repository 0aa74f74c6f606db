#include "formats/gguf_writer.hpp"

#include "base/error.hpp"
#include "base/portable.hpp"
#include "formats/gguf_layout.hpp"

namespace lode {
namespace {

template <class T>
void put(std::string& out, const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    put<uint64_t>(out, value.size());
    out += value;
  } else {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

void put_value(std::string& out, const MetadataValue& value) {
  if (value.is_array) put(out, gguf::kArrayType);
  put(out, static_cast<uint32_t>(value.type));
  gguf::with_stored_type(value.type, [&]<class Stored>(const Stored&) {
    const auto& items = std::get<gguf::ItemsOf<Stored>>(value.items);
    if (value.is_array) put<uint64_t>(out, items.size());
    for (const auto& item : items) put(out, static_cast<Stored>(item));
  });
}

void put_tensor(std::string& out, const TensorInfo& info, uint64_t offset) {
  put(out, info.name);
  put(out, static_cast<uint32_t>(info.shape.size()));
  for (const int extent : info.shape) put(out, static_cast<uint64_t>(extent));
  put(out, static_cast<uint32_t>(info.type));
  put(out, offset);
}

void pad(AtomicFile& file) {
  file.append(std::vector<std::byte>(round_up(file.size(), gguf::kAlignment) - file.size()));
}

}  // namespace

std::string header_of(const Metadata& keys, std::span<const TensorInfo> tensors) {
  std::string header(gguf::kMagic);
  put(header, gguf::kVersion);
  put<uint64_t>(header, tensors.size());
  put<uint64_t>(header, keys.entries().size());
  for (const auto& [key, value] : keys.entries()) {
    put(header, key);
    put_value(header, value);
  }
  for (uint64_t offset = 0; const TensorInfo& tensor : tensors) {
    put_tensor(header, tensor, offset);
    offset += round_up<uint64_t>(tensor.bytes(), gguf::kAlignment);
  }
  return header;
}

void GgufWriter::add(TensorInfo info, std::function<void(const ByteSink&)> produce) {
  entries_.push_back({std::move(info), std::move(produce)});
}

void GgufWriter::add(TensorInfo info, std::vector<std::byte> bytes) {
  add(std::move(info), [bytes = std::move(bytes)](const ByteSink& sink) { sink(bytes); });
}

void GgufWriter::add(const Tensor& tensor) {
  add({tensor.name, tensor.type, tensor.shape},
      [bytes = tensor.data()](const ByteSink& sink) { sink(bytes); });
}

std::filesystem::path GgufWriter::write(const std::filesystem::path& path, int shards) const {
  // These keys describe the layout of a file, not the model.
  Metadata keys = metadata;
  for (const char* key : {"general.alignment", "split.no", "split.count", "split.tensors.count"}) {
    keys.erase(key);
  }
  if (shards <= 1) {
    write_shard(path, keys, entries_);
    return path;
  }
  const auto boundary = [&](int shard) {
    return entries_.begin() + std::ssize(entries_) * shard / shards;
  };
  for (int shard = 0; shard < shards; ++shard) {
    if (shard > 0) keys = {};
    keys.set_integer("split.no", shard, ValueType::kU16);
    keys.set_integer("split.count", shards, ValueType::kU16);
    keys.set_integer("split.tensors.count", std::ssize(entries_), ValueType::kI32);
    write_shard(shard_path(path, shard, shards), keys, {boundary(shard), boundary(shard + 1)});
  }
  return shard_path(path, 0, shards);
}

void GgufWriter::write_shard(const std::filesystem::path& path, const Metadata& keys,
                             std::span<const Entry> entries) {
  std::vector<TensorInfo> tensors;
  for (const Entry& entry : entries) tensors.push_back(entry.info);
  const std::string header = header_of(keys, tensors);
  AtomicFile file(path);
  file.append(std::as_bytes(std::span(header)));
  pad(file);
  for (const Entry& entry : entries) {
    const uint64_t start = file.size();
    entry.produce([&](std::span<const std::byte> bytes) { file.append(bytes); });
    if (file.size() - start != entry.info.bytes()) {
      fail("tensor {}: expected {} bytes, was given {}", entry.info.name, entry.info.bytes(),
           file.size() - start);
    }
    pad(file);
  }
  file.commit();
}

}  // namespace lode
