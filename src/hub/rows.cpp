#include "hub/rows.hpp"

#include <algorithm>

namespace lode {

Rows stored_rows(WeightType type, const std::byte* data, int64_t count, int64_t columns) {
  const size_t row_bytes = bytes_of(type, columns);
  return {count, columns, [=](int64_t row, std::span<float> out) {
            dequantise(type, data + row * row_bytes, out);
          }};
}

Rows pick_rows(Rows source, int64_t count, Order order) {
  return {count, source.columns,
          [read = std::move(source.read), order = std::move(order)](
              int64_t row, std::span<float> out) { read(order(row), out); }};
}

Rows pick_columns(Rows source, Order order) {
  return {
      source.count, source.columns,
      [read = std::move(source.read), order = std::move(order)](int64_t row, std::span<float> out) {
        std::vector<float> values(out.size());
        read(row, values);
        for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = values[order(i)];
      }};
}

Rows stack_rows(std::vector<Rows> parts) {
  std::vector<int64_t> starts = {0};
  for (const Rows& part : parts) starts.push_back(starts.back() + part.count);
  return {starts.back(), parts.front().columns,
          [parts = std::move(parts), starts](int64_t row, std::span<float> out) {
            const auto part = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
            parts[part].read(row - starts[part], out);
          }};
}

Rows side_by_side(Rows left, Rows right) {
  return {left.count, left.columns + right.columns,
          [left = std::move(left), right = std::move(right)](int64_t row, std::span<float> out) {
            left.read(row, out.first(left.columns));
            right.read(row, out.last(right.columns));
          }};
}

Rows map_values(Rows source, float (*change)(float)) {
  return {source.count, source.columns,
          [read = std::move(source.read), change](int64_t row, std::span<float> out) {
            read(row, out);
            std::ranges::transform(out, out.begin(), change);
          }};
}

}  // namespace lode
