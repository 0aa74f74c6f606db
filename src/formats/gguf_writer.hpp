// Writes GGUF files, version 3.
#pragma once

#include <functional>

#include "formats/gguf.hpp"

namespace lode {

/// Takes a tensor's bytes, in as many pieces as suit the caller.
using ByteSink = std::function<void(std::span<const std::byte>)>;

/// The bytes before the first tensor's, without the padding that aligns those.
std::string header_of(const Metadata& keys, std::span<const TensorInfo> tensors);

/// Collects a model's description, and asks for each tensor's bytes only while writing it.
class GgufWriter {
 public:
  Metadata metadata;

  void add(TensorInfo info, std::function<void(const ByteSink&)> produce);
  void add(TensorInfo info, std::vector<std::byte> bytes);
  /// The tensor's file must still be open at `write`.
  void add(const Tensor& tensor);

  /// Writes `path`, or with `shards` above 1 the files that `shard_path` names. Each appears whole
  /// or not at all. Returns the first.
  std::filesystem::path write(const std::filesystem::path& path, int shards = 1) const;

 private:
  struct Entry {
    TensorInfo info;
    std::function<void(const ByteSink&)> produce;
  };

  static void write_shard(const std::filesystem::path& path, const Metadata& keys,
                          std::span<const Entry> entries);

  std::vector<Entry> entries_;
};

}  // namespace lode
