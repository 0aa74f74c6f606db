// Reads safetensors files: a length (u64), a JSON header of that length, and the tensors' data.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace lode {

struct SafeTensor {
  std::string type;            // as in the file, such as "BF16" or "I64"
  std::vector<int64_t> shape;  // outermost first
  std::span<const std::byte> data;
};

/// The tensors of all .safetensors files in a folder. A damaged file is an InputError.
class Safetensors {
 public:
  using Tensors = std::map<std::string, SafeTensor, std::less<>>;

  explicit Safetensors(const std::filesystem::path& folder);

  const Tensors& tensors() const { return tensors_; }

  /// Takes everything that has been read out of this process's resident set.
  void release() const;

 private:
  void add_file(const std::filesystem::path& path);

  std::vector<std::unique_ptr<MappedFile>> files_;
  Tensors tensors_;
};

}  // namespace lode
