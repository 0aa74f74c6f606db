#include "model/tensor_reader.hpp"

#include "base/error.hpp"
#include "ops/rounding.hpp"

namespace lode {
namespace {

std::vector<int> without_trailing_ones(std::vector<int> shape) {
  while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
  return shape;
}

}  // namespace

std::string describe_shape(const std::vector<int>& shape) {
  std::string text;
  for (const int extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

void check_shape(const Tensor& tensor, const std::vector<int>& shape) {
  const std::vector<int> expected = without_trailing_ones(shape);
  if (without_trailing_ones(tensor.shape) != expected) {
    reject(
        "by the metadata, {} should have the shape {}, but it has {}: download or convert the "
        "model again",
        tensor.name, describe_shape(expected), describe_shape(tensor.shape));
  }
}

void TensorReader::enter(std::optional<int> block) {
  prefix_ = block ? fmt::format("blk.{}.", *block) : "";
}

const Tensor* TensorReader::find(std::string_view name) const {
  const std::string stem = prefix_ + std::string(name);
  const Tensor* tensor = file_.find(stem + ".weight");
  return tensor != nullptr ? tensor : file_.find(stem);
}

const Tensor& TensorReader::checked(std::string_view name, int columns, int rows, int count) {
  const Tensor* tensor = find(name);
  if (tensor == nullptr) {
    reject("the tensor {}{} is missing: download or convert the model again", prefix_, name);
  }
  check_shape(*tensor, {columns, rows, count});
  read_.insert(tensor);
  return *tensor;
}

const Tensor& TensorReader::multiplied(std::string_view name, int columns, int rows, int count) {
  const Tensor& tensor = checked(name, columns, rows, count);
  if (columns % kGroup != 0) {
    reject(
        "Lode multiplies rows of a multiple of {} weights, but those of {} have {}: use another "
        "model",
        kGroup, tensor.name, columns);
  }
  return tensor;
}

Vector TensorReader::vector(std::string_view name, int size, int count) {
  return sink_.take(checked(name, size, count));
}

Matrix TensorReader::matrix(std::string_view name, int columns, int rows, Use use) {
  return sink_.take(multiplied(name, columns, rows).matrix(), use);
}

MatrixStack TensorReader::stack(std::string_view name, int columns, int rows, int count) {
  return sink_.take(multiplied(name, columns, rows, count).stack());
}

std::pair<Matrix, Matrix> TensorReader::matrices(std::string_view merged, int columns,
                                                 const Part& first, const Part& second, Use use) {
  if (!has(merged)) {
    return {matrix(first.name, columns, first.rows, use),
            matrix(second.name, columns, second.rows, use)};
  }
  const Matrix both = multiplied(merged, columns, first.rows + second.rows).matrix();
  return {sink_.take(both.slice(0, first.rows), use),
          sink_.take(both.slice(first.rows, second.rows), use)};
}

std::pair<MatrixStack, MatrixStack> TensorReader::stacks(std::string_view merged, int columns,
                                                         const Part& first, const Part& second,
                                                         int count) {
  if (!has(merged)) {
    return {stack(first.name, columns, first.rows, count),
            stack(second.name, columns, second.rows, count)};
  }
  const MatrixStack both = multiplied(merged, columns, first.rows + second.rows, count).stack();
  return {sink_.take(MatrixStack{both.first.slice(0, first.rows), count, both.stride}),
          sink_.take(MatrixStack{both.first.slice(first.rows, second.rows), count, both.stride})};
}

ExpertFrame TensorReader::frame(std::string_view gate, std::string_view up, std::string_view down,
                                int count) {
  const auto signs = [&](std::string_view name) { return rotations_.signs(*find(name)); };
  const auto scales = [&](std::string_view name) {
    const std::string own = std::string(name) + ".scale";
    return has(own) ? &checked(own, count, 1) : nullptr;
  };
  if (signs(gate) != signs(up)) {
    reject("Lode gives {0}{1} and {0}{2} one input, but only one is rotated: use another model",
           prefix_, gate, up);
  }
  return sink_.take(StoredFrame{signs(gate), signs(down), scales(gate), scales(up), scales(down)});
}

}  // namespace lode
