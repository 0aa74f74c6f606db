// Takes tensors out of a file by name, checks their shapes, and passes them to a sink.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "formats/gguf.hpp"
#include "memory/stored_frame.hpp"
#include "model/rotation_keys.hpp"
#include "ops/backend.hpp"

namespace lode {

/// Such as "[2560, 640, 512]".
std::string describe_shape(const std::vector<int>& shape);

/// Rejects a tensor of another shape. Trailing ones do not count.
void check_shape(const Tensor& tensor, const std::vector<int>& shape);

/// Where weights go. The results are what the forward pass will use in their place.
class WeightSink {
 public:
  virtual ~WeightSink() = default;

  virtual Matrix take(const Matrix& weights, Use use) = 0;
  virtual MatrixStack take(const MatrixStack& weights) = 0;
  /// All of the tensor's values, as float32.
  virtual Vector take(const Tensor& values) = 0;
  /// Once for each layer of experts.
  virtual ExpertFrame take(StoredFrame frame) = 0;
};

/// Names leave out the block's prefix and ".weight". Sizes are given innermost first.
class TensorReader {
 public:
  /// One of two matrices that a file may store under one name, the second below the first.
  struct Part {
    std::string name;
    int rows = 0;
  };

  TensorReader(const Gguf& file, WeightSink& sink) : file_(file), sink_(sink), rotations_(file) {}

  /// Makes later names refer to this block, or with none to the whole model.
  void enter(std::optional<int> block);
  bool has(std::string_view name) const { return find(name) != nullptr; }

  Vector vector(std::string_view name, int size, int count = 1);
  Matrix matrix(std::string_view name, int columns, int rows, Use use = Use::kProduct);
  MatrixStack stack(std::string_view name, int columns, int rows, int count);

  std::pair<Matrix, Matrix> matrices(std::string_view merged, int columns, const Part& first,
                                     const Part& second, Use use = Use::kProduct);
  std::pair<MatrixStack, MatrixStack> stacks(std::string_view merged, int columns,
                                             const Part& first, const Part& second, int count);

  /// Of `count` experts whose stacks have been read under these names.
  ExpertFrame frame(std::string_view gate, std::string_view up, std::string_view down, int count);

  /// Checks a tensor's shape, and leaves it in the file.
  const Tensor& checked(std::string_view name, int columns, int rows, int count = 1);
  bool was_read(const Tensor& tensor) const { return read_.contains(&tensor); }

 private:
  const Tensor* find(std::string_view name) const;
  const Tensor& multiplied(std::string_view name, int columns, int rows, int count = 1);

  const Gguf& file_;
  WeightSink& sink_;
  RotationKeys rotations_;
  std::string prefix_;
  std::set<const Tensor*> read_;
};

}  // namespace lode
