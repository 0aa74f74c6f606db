// Rotary positions.
#pragma once

#include <span>
#include <vector>

#include "ops/image_rows.hpp"
#include "ops/operands.hpp"
#include "ops/shape.hpp"

namespace lode::host {

/// rope(v, t) in two steps, since every head of every layer turns by the same angles.
class Rope {
 public:
  explicit Rope(const AttentionShape& shape, const PlaceShape& places = {});
  /// The vision tower's, for a whole head: the first half of the pairs turn by the row, and the
  /// second, with the same frequencies, by the column.
  static Rope over_plane(int head_size, float base);

  /// Writes r values: the cosine of each pair's angle at `place`, then the sines.
  void find_turns(const Place& place, std::span<float> turns) const;
  void apply(Vector turns, std::span<float> head) const;

  /// The angle of each pair at position 1.
  Vector frequencies() const { return frequencies_; }

 private:
  std::vector<float> frequencies_;
  std::vector<Axis> axes_;  // of each pair
  bool adjacent_pairs_;
};

}  // namespace lode::host
