#include "cpu/tower.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/kv_cache.hpp"
#include "cpu/parallel.hpp"
#include "cpu/products.hpp"

namespace lode::cpu {

using host::OwnedRows;
using host::part;

void CpuTower::multiply(const Matrix& weights, Rows in, Rows out) {
  const int columns = round_up(weights.columns, kGroup);
  Products products(columns, /*rounded_bytes=*/0, kernels_, pool());
  if (columns == weights.columns) return products.project(in, {{{weights}, out}});

  // Only float types can have such a width, and their zero is all zero bytes.
  Matrix padded{nullptr, weights.type, weights.rows, columns};
  const Pages memory(padded.bytes());
  padded.data = memory.data();
  for_each_row(pool(), weights.rows, [&](int row) {
    std::memcpy(memory.data() + row * padded.row_bytes(), weights.row(row), weights.row_bytes());
  });
  const OwnedRows wide(in.count, columns);
  for_each_row(pool(), in.count, [&](int row) { std::ranges::copy(in[row], wide[row].begin()); });
  products.project(wide, {{{padded}, out}});
}

/// The rows become one sequence in a KV cache, and each selects all its positions.
void CpuTower::attend(Rows qkv, int heads, Rows out) {
  const int count = qkv.count;
  const int d = out.width / heads;
  const int size = round_up(d, kWidestVector);
  const Capacity capacity{.context = count, .pages = ceil_div(count, kPageSize), .rows = count};
  std::vector<int32_t> pages(capacity.pages);
  std::ranges::iota(pages, 0);
  Batch batch;
  batch.path = Path::kPrompt;
  batch.tokens.resize(count);
  batch.spans.push_back({.count = count, .pages = pages, .sampler = {}});
  Shape shape;
  shape.vocabulary = 1;
  shape.attention = {.layers = 1, .query_heads = heads, .kv_heads = heads, .head_size = size};
  host::Pass pass(shape, capacity);
  pass.begin(batch);

  // The cache divides scores by the root of the padded size.
  const float amends = std::sqrt(static_cast<float>(size) / static_cast<float>(d));
  KvCache cache(shape.attention, capacity, kernels_, pool());
  const OwnedRows queries(count, heads * size);
  for_each_row(pool(), count, [&](int row) {
    std::vector<float> keys(queries.width);
    std::vector<float> values(queries.width);
    for (int h = 0; h < heads; ++h) {
      std::ranges::transform(part(qkv[row], h, d), part(queries[row], h, size).begin(),
                             [&](float q) { return q * amends; });
      std::ranges::copy(part(qkv[row], heads + h, d), &keys[h * size]);
      std::ranges::copy(part(qkv[row], 2 * heads + h, d), &values[h * size]);
    }
    cache.store(0, pass.span(0), row, keys, values);
  });

  const std::vector<host::Selection> everything(count, {.blocks = {}, .last = count - 1});
  const OwnedRows results(count, queries.width);
  cache.attend({0, pass, everything, queries, results});
  for_each_row(pool(), count * heads, [&](int head) {
    std::ranges::copy(results.split(heads)[head].first(d), out.split(heads)[head].begin());
  });
}

}  // namespace lode::cpu
