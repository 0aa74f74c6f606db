// What an operation remembers of the positions just before a pass.
#pragma once

#include "ops/host/pass.hpp"
#include "ops/host/rows.hpp"

namespace lode::host {

/// A ring of kHistory rows for each slot and layer.
class History {
 public:
  History(int slots, int layers, int width);
  static size_t bytes(int slots, int layers, int width);

  /// The values at a position of the span's sequence: zeros before it starts, the ring's before the
  /// span does, and from there those of `fresh`, which has a row for each row of the pass.
  Vector at(int layer, const PlacedSpan& span, Rows fresh, int position) const;

  /// Remembers each span's last rows, after the last call of `at` for this layer.
  void save(int layer, const Pass& pass, Rows fresh);

  void add_to(StateMap& map) const;

 private:
  std::span<float> cell(int layer, int slot, int position) const;

  int layers_;
  int width_;
  Pages values_;  // a row of zeros, then the rings
};

}  // namespace lode::host
