// Tensors that are rearranged row by row as they are read, so that none is ever held whole.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "formats/weight_type.hpp"

namespace lode {

/// A new order: place i takes what stood at place order(i).
using Order = std::function<int64_t(int64_t)>;

/// The `length` places from `first` in every run of `period`.
inline Order part_of_each(int64_t period, int64_t first, int64_t length) {
  return [=](int64_t place) { return place / length * period + first + place % length; };
}

struct Rows {
  int64_t count = 0;
  int64_t columns = 0;
  /// Fills `columns` values. Several threads may call it at once.
  std::function<void(int64_t row, std::span<float> out)> read;
};

/// `data` outlives the result.
Rows stored_rows(WeightType type, const std::byte* data, int64_t count, int64_t columns);

/// `count` rows, picked from `source`.
Rows pick_rows(Rows source, int64_t count, Order order);
Rows pick_columns(Rows source, Order order);
/// The rows of each part in turn. All have the same number of columns.
Rows stack_rows(std::vector<Rows> parts);
/// Both have the same number of rows.
Rows side_by_side(Rows left, Rows right);
Rows map_values(Rows source, float (*change)(float));

}  // namespace lode
