// Rotary positions.
#pragma once

#include <span>
#include <vector>

#include "ops/operands.hpp"
#include "ops/shape.hpp"

namespace lode::host {

/// rope(v, t) in two steps, since every head of every layer turns by the same angles.
class Rope {
 public:
  explicit Rope(const AttentionShape& shape);

  /// Writes r values: the cosine of each pair's angle at `position`, then the sines.
  void find_turns(int position, std::span<float> turns) const;
  void apply(Vector turns, std::span<float> head) const;

  /// The angle of each pair at position 1.
  Vector frequencies() const { return frequencies_; }

 private:
  std::vector<float> frequencies_;
  bool adjacent_pairs_;
};

}  // namespace lode::host
