#pragma once

#include "formats/weight_type.hpp"

namespace lode {

/// A view of `rows` rows of `columns` weights: `W x` maps `columns` values to `rows`.
struct Matrix {
  const std::byte* data = nullptr;
  WeightType type = WeightType::F32;
  int rows = 0;
  int columns = 0;

  explicit operator bool() const { return rows > 0; }
  size_t row_bytes() const { return bytes_of(type, static_cast<size_t>(columns)); }
  size_t bytes() const { return row_bytes() * static_cast<size_t>(rows); }
  const std::byte* row(int index) const { return data + row_bytes() * static_cast<size_t>(index); }
  Matrix slice(int first, int count) const { return {row(first), type, count, columns}; }
};

/// `count` matrices of one shape and type, `stride` bytes apart.
struct MatrixStack {
  Matrix first;
  int count = 0;
  size_t stride = 0;

  Matrix operator[](int index) const {
    return {first.data + stride * static_cast<size_t>(index), first.type, first.rows,
            first.columns};
  }
};

}  // namespace lode
