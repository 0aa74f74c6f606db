// Products in float32, with weights as they lie in the file. Each result has one register of sums
// to itself, so it cannot depend on the shape of the tile that it falls in.
#include <algorithm>
#include <array>

#include "cpu/kernels/simd.hpp"

LODE_BEGIN_KERNELS
namespace {

constexpr int kTileWeights = kAccumulators / 6;
constexpr int kTileInputs = 4;
/// How far beyond the next tile the weights are fetched, in bytes.
constexpr size_t kLookAhead = 4096;

struct F32Weights {
  using Element = float;
  LODE_INLINE static Floats widen(const Element* at) { return load(at); }
};

struct F16Weights {
  using Element = uint16_t;
  LODE_INLINE static Floats widen(const Element* at) { return load_halves(at); }
};

struct BF16Weights {
  using Element = uint16_t;
  LODE_INLINE static Floats widen(const Element* at) { return as<Floats>(load_shorts(at) << 16); }
};

template <class Type, int WeightRows, int InputRows>
void multiply_tile(const typename Type::Element* weights, const float* inputs, size_t columns,
                   float* out, int stride) {
  Floats sums[InputRows][WeightRows] = {};
  for (size_t group = 0; group < columns; group += kGroup) {
    // The rows are read side by side, so those of later tiles are fetched, in order.
    prefetch(weights, kLookAhead + WeightRows * (columns + group) * sizeof *weights,
             WeightRows * kGroup * sizeof *weights);
    LODE_UNROLL
    for (int lane = 0; lane < kGroup; lane += kLanes) {
      const size_t k = group + lane;
      Floats widened[WeightRows];
      LODE_UNROLL
      for (int j = 0; j < WeightRows; ++j) widened[j] = Type::widen(weights + j * columns + k);
      LODE_UNROLL
      for (int i = 0; i < InputRows; ++i) {
        const Floats input = load(inputs + i * columns + k);
        LODE_UNROLL
        for (int j = 0; j < WeightRows; ++j) sums[i][j] = fma(widened[j], input, sums[i][j]);
      }
    }
  }
  LODE_UNROLL
  for (int i = 0; i < InputRows; ++i) {
    LODE_UNROLL
    for (int j = 0; j < WeightRows; ++j) out[i * stride + j] = reduce(sums[i][j], Add());
  }
}

template <class Type, int InputRows>
void multiply_inputs(const Matrix& matrix, const float* inputs, float* out, int stride) {
  const auto* const weights = reinterpret_cast<const typename Type::Element*>(matrix.data);
  const auto columns = static_cast<size_t>(matrix.columns);
  int j = 0;
  for (; j + kTileWeights <= matrix.rows; j += kTileWeights) {
    multiply_tile<Type, kTileWeights, InputRows>(weights + j * columns, inputs, columns, out + j,
                                                 stride);
  }
  for (; j < matrix.rows; ++j) {
    multiply_tile<Type, 1, InputRows>(weights + j * columns, inputs, columns, out + j, stride);
  }
}

template <class Type>
void multiply_rows(const Matrix& matrix, const InputBlock& input, float* out, int stride) {
  constexpr std::array kByCount = {multiply_inputs<Type, 1>, multiply_inputs<Type, 2>,
                                   multiply_inputs<Type, 3>, multiply_inputs<Type, 4>};
  static_assert(kByCount.size() == kTileInputs);
  for (int i = 0; i < input.rows; i += kTileInputs) {
    kByCount[std::min(kTileInputs, input.rows - i) - 1](
        matrix, input.values + static_cast<size_t>(i) * matrix.columns, out + i * stride, stride);
  }
}

/// For the types that have no load of their own: a few rows at a time, through the workspace.
void multiply_widened(const Matrix& matrix, const InputBlock& input, float* out, int stride,
                      std::byte* workspace) {
  constexpr int kRows = 8;
  static_assert(kRows * kGroup * sizeof(float) <= kWidestLayout.group_bytes());
  for (int first = 0; first < matrix.rows; first += kRows) {
    const Matrix widened{workspace, WeightType::F32, std::min(kRows, matrix.rows - first),
                         matrix.columns};
    for (int row = 0; row < widened.rows; ++row) {
      widen_row(matrix, first + row, reinterpret_cast<float*>(workspace) + row * matrix.columns);
    }
    multiply_rows<F32Weights>(widened, input, out + first, stride);
  }
}

}  // namespace

void multiply_floats(const Weights& weights, int first, const InputBlock& input, float* out,
                     int stride, std::byte* workspace) {
  const Matrix rows =
      weights.matrix.slice(first, std::min(kPanelRows, weights.matrix.rows - first));
  switch (rows.type) {
    case WeightType::F32:
      return multiply_rows<F32Weights>(rows, input, out, stride);
    case WeightType::F16:
      return multiply_rows<F16Weights>(rows, input, out, stride);
    case WeightType::BF16:
      return multiply_rows<BF16Weights>(rows, input, out, stride);
    default:
      return multiply_widened(rows, input, out, stride, workspace);
  }
}

LODE_END_KERNELS
