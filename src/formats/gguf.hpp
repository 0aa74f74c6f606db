// Reads GGUF files, versions 2 and 3.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "formats/matrix.hpp"
#include "formats/metadata.hpp"

namespace lode {

/// What a file's header says of a tensor.
struct TensorInfo {
  std::string name;
  WeightType type = WeightType::F32;
  std::vector<int> shape;  // innermost first, as in the file: {columns, rows, matrices}

  /// 1 beyond the last dimension.
  int extent(size_t dimension) const { return dimension < shape.size() ? shape[dimension] : 1; }
  size_t weights() const;
  size_t bytes() const { return bytes_of(type, weights()); }
};

/// A tensor that lies wholly inside its file. Its rows are whole blocks, and number below 2³¹.
struct Tensor : TensorInfo {
  const MappedFile* file = nullptr;
  uint64_t offset = 0;  // from the start of the file
  /// If not 0, a stack's matrices or an F32 vector's values lie this far apart, and only `stack` or
  /// `floats` can read them.
  size_t stride = 0;
  /// If not 0, an I8 tensor's bytes are FP8 numbers that this multiplies.
  float fp8_scale = 0;

  std::span<const std::byte> data() const { return file->bytes().subspan(offset, bytes()); }
  /// All rows, whatever the number of dimensions.
  Matrix matrix() const;
  /// `extent(2)` matrices.
  MatrixStack stack() const;
  /// A decoded copy.
  std::vector<float> floats() const;
};

/// One model: a single file, or all shards of a split one. Opening reads only the headers, and
/// rejects with an InputError whatever is truncated, corrupt, missing or of an unknown type.
/// Moving it leaves tensors and their views valid.
class Gguf {
 public:
  /// `path` is a file, any shard of a split model, or a folder that holds one model. A draft
  /// layer, a vision tower or a lone table (mtp*, mmproj*, ple-*, token-embd-*) is no model.
  explicit Gguf(const std::filesystem::path& path);

  /// Adds tensors that lie in another file, in place of any of their names. Pointers to tensors
  /// become invalid.
  void attach(std::unique_ptr<MappedFile> file, std::vector<Tensor> tensors);
  /// The same for one tensor of a GGUF file, which is rejected if it lacks it.
  void attach(const std::filesystem::path& path, std::string_view name);

  /// The first shard.
  const std::filesystem::path& path() const { return files_.front()->path(); }
  std::span<const std::unique_ptr<MappedFile>> files() const { return files_; }
  const Metadata& metadata() const { return metadata_; }

  /// In the order of the files.
  std::span<const Tensor> tensors() const { return tensors_; }
  /// Null if there is none of this name.
  const Tensor* find(std::string_view name) const;
  /// Rejects a model without it.
  const Tensor& tensor(std::string_view name) const;

  /// MappedFile::release, for memory in any of the files. Other memory is left alone.
  void release(std::span<const std::byte> part) const;

 private:
  Metadata add_file(const std::filesystem::path& path);

  std::vector<std::unique_ptr<MappedFile>> files_;
  Metadata metadata_;
  std::vector<Tensor> tensors_;
  std::map<std::string, size_t, std::less<>> index_;
};

/// Tells files, and the versions of a file, apart without reading their weights.
std::string identity_of(const Gguf& model);

/// The path of shard `index` (from 0) of `count`: model.gguf gives model-00001-of-00003.gguf.
std::filesystem::path shard_path(const std::filesystem::path& whole, int index, int count);

}  // namespace lode
