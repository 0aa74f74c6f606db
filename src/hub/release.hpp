#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/weight_type.hpp"

namespace lode {

/// One version of a file on a hub.
struct RemoteFile {
  std::string repository;
  std::string revision;
  std::string path;
  uint64_t bytes = 0;
  std::string sha256;

  /// Without its folders.
  std::string name() const { return path.substr(path.rfind('/') + 1); }
};

/// A model as it is published.
struct Release {
  std::string name;
  std::vector<RemoteFile> files;  // a GGUF model's first shard comes first
  /// Set if the files are a checkpoint, which is converted once it has arrived.
  std::optional<WeightType> convert_to{};

  uint64_t bytes() const {
    uint64_t sum = 0;
    for (const RemoteFile& file : files) sum += file.bytes;
    return sum;
  }
};

}  // namespace lode
