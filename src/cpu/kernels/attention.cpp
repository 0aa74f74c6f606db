// Attention over one page. Keys are stored transposed, so that the scores and the weighted values
// are the same kind of product: a few rows of floats times a matrix of halves, with every sum in a
// lane of its own.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/kernels/simd.hpp"

LODE_BEGIN_KERNELS
namespace {

/// Queries that share each load of the page.
constexpr int kMostQueries = 6;
/// How far ahead of the product the page is fetched, in rows of the matrix.
constexpr size_t kLookAhead = 32;

/// out[i][first + j] = Σ_k rows[i][k] · matrix[k · stride + j], for Vectors · kLanes values of j.
template <int Queries, int Vectors>
LODE_INLINE void multiply_halves(const float* const (&rows)[Queries], const uint16_t* matrix,
                                 size_t stride, int depth, float* const (&out)[Queries],
                                 int first) {
  Floats sums[Queries][Vectors] = {};
  for (int k = 0; k < depth; ++k, matrix += stride) {
    prefetch(matrix, kLookAhead * stride * sizeof *matrix, Vectors * kLanes * sizeof *matrix);
    Floats widened[Vectors];
    LODE_UNROLL
    for (int n = 0; n < Vectors; ++n) widened[n] = load_halves(matrix + n * kLanes);
    LODE_UNROLL
    for (int i = 0; i < Queries; ++i) {
      const Floats factor = splat(rows[i][k]);
      LODE_UNROLL
      for (int n = 0; n < Vectors; ++n) sums[i][n] = fma(factor, widened[n], sums[i][n]);
    }
  }
  LODE_UNROLL
  for (int i = 0; i < Queries; ++i) {
    LODE_UNROLL
    for (int n = 0; n < Vectors; ++n) store(out[i] + first + n * kLanes, sums[i][n]);
  }
}

/// Turns the query's dots with the stored keys into the factors of the stored values, which are 0
/// from its last cell up to `cells`, and writes the two statistics of its result.
void weigh(const PageQuery& query, const KvPage& page, int cells, float* dots) {
  const Floats hidden = splat(-std::numeric_limits<float>::infinity());
  const float factor = kLog2E / std::sqrt(static_cast<float>(page.head_size));
  Ints lanes{};
  for (int i = 0; i < kLanes; ++i) lanes[i] = i;

  Floats largest = hidden;
  for (int i = 0; i < cells; i += kLanes) {
    const Floats scores = load(dots + i) * (load(page.key_scales + i) * factor);
    const Floats visible = lanes < query.cells - i ? scores : hidden;
    store(dots + i, visible);
    largest = max(largest, visible);
  }
  const float peak = reduce(largest, Larger());

  Floats total{};
  for (int i = 0; i < cells; i += kLanes) {
    const Floats shares = exp2(load(dots + i) - peak);
    total += shares;
    store(dots + i, lanes < query.cells - i ? shares * load(page.value_scales + i) : Floats{});
  }
  query.result[page.head_size] = peak;
  query.result[page.head_size + 1] = reduce(total, Add());
}

template <int Queries>
void attend_together(std::span<const PageQuery> queries, const KvPage& page) {
  if constexpr (Queries > 1) {
    if (queries.size() < Queries) return attend_together<Queries - 1>(queries, page);
  }
  constexpr int kVectors = kAccumulators / Queries >= 4 ? 4 : 2;
  constexpr int kWidth = kVectors * kLanes;
  const int size = page.head_size;

  alignas(64) float memory[Queries][kPageSize];
  const float* heads[Queries];
  float* shares[Queries];
  float* results[Queries];
  int cells = 0;
  for (int i = 0; i < Queries; ++i) {
    heads[i] = queries[i].query;
    shares[i] = memory[i];
    results[i] = queries[i].result;
    cells = std::max(cells, queries[i].cells);
  }

  for (int cell = 0; cell < cells; cell += kWidth) {
    multiply_halves<Queries, kVectors>(heads, page.key(cell), kKeyTile, size, shares, cell);
  }
  for (int i = 0; i < Queries; ++i) weigh(queries[i], page, cells, shares[i]);
  int first = 0;
  for (; first + kWidth <= size; first += kWidth) {
    multiply_halves<Queries, kVectors>(shares, page.values + first, size, cells, results, first);
  }
  for (; first < size; first += kLanes) {
    multiply_halves<Queries, 1>(shares, page.values + first, size, cells, results, first);
  }
}

/// Stores a head as float16, to be multiplied by the result. The halves are always finite, so a
/// cell that a query must not see cannot reach it even as 0 · NaN.
float store_head(const float* head, int size, uint16_t* out, int stride) {
  const float largest = largest_magnitude(head, size);
  const bool finite = std::isfinite(largest);
  // A power of two that leaves the largest magnitude between 2^13 and 2^14.
  const float scale =
      std::max(bits_as<float>(bits_as<uint32_t>(largest) & 0x7F800000) * 0x1p-13F, 0x1p-100F);
  for (int i = 0; i < size; i += kLanes) {
    const Floats scaled = finite ? load(head + i) * (1 / scale) : Floats{};
    if (stride == 1) {
      store_halves(out + i, scaled);
      continue;
    }
    uint16_t halves[kLanes];
    store_halves(halves, scaled);
    for (int j = 0; j < kLanes; ++j) out[(i + j) * stride] = halves[j];
  }
  return scale;
}

/// The levels of `count` units, with those of each field together.
template <int Bits>
void widen_units(const uint16_t* units, int count, uint16_t* levels) {
  constexpr int kTop = (1 << Bits) - 1;
  for (int i = 0; i < count; i += kLanes) {
    const auto codes = as<Ints>(load_shorts(units + i));
    LODE_UNROLL
    for (int field = 0; field < 16 / Bits; ++field) {
      store_halves(levels + field * count + i,
                   to_floats(2 * (codes >> field * Bits & kTop) - kTop));
    }
  }
}

}  // namespace

void widen(const KvPage& from, int cells, const KvPage& to) {
  const auto widener = [&](int units) {
    return 2 * units == from.head_size ? widen_units<8> : widen_units<4>;
  };
  std::memcpy(to.key_scales, from.key_scales, sizeof(float) * cells);
  std::memcpy(to.value_scales, from.value_scales, sizeof(float) * cells);
  for (int cell = 0; cell < cells; cell += kKeyTile) {
    widener(from.key_units)(from.key(cell), kKeyTile * from.key_units, to.key(cell));
  }
  for (int cell = 0; cell < cells; ++cell) {
    widener(from.value_units)(from.value(cell), from.value_units, to.value(cell));
  }
}

void store_cell(const float* key, const float* value, const KvPage& page, int cell) {
  page.key_scales[cell] = store_head(key, page.head_size, page.key(cell), kKeyTile);
  page.value_scales[cell] = store_head(value, page.head_size, page.value(cell), 1);
}

void attend(std::span<const PageQuery> queries, const KvPage& page) {
  for (size_t first = 0; first < queries.size(); first += kMostQueries) {
    attend_together<kMostQueries>(queries.subspan(first), page);
  }
}

LODE_END_KERNELS
