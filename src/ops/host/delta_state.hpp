// The recurrent state of Gated DeltaNet, which can resume after any row of a decode window.
#pragma once

#include <vector>

#include "base/thread_pool.hpp"
#include "ops/host/delta_step.hpp"
#include "ops/host/pass.hpp"
#include "ops/host/rows.hpp"

namespace lode::host {

/// The stored S holds final rows only. The other rows of a window work on a copy and leave their
/// inputs behind; the next pass applies as many of those as it turns out to continue from.
class DeltaState {
 public:
  /// Advances the s×s matrix `state` by one position, and writes Sᵀ q to `out`.
  using Recurrence = void (*)(const DeltaStep& step, int size, float* state, float* out);

  DeltaState(const DeltaNetShape& shape, int slots, int threads);
  static size_t bytes(const DeltaNetShape& shape, int slots, int threads);

  /// The width of a row of inputs: q ‖ k ‖ v ‖ β ‖ γ.
  static int input_width(const DeltaNetShape& shape) {
    return shape.channels() + 2 * shape.value_heads;
  }

  /// Writes Sᵀ q for each row of the pass and each value head.
  void advance(int layer, const Pass& pass, Rows inputs, Rows out, Recurrence recur,
               ThreadPool& pool);

  void add_to(StateMap& map);

 private:
  /// S has taken the positions before `applied`, and the inputs from there to `seen` are kept.
  struct Progress {
    int applied = 0;
    int seen = 0;
  };

  DeltaStep step_of(Vector inputs, int head) const;

  DeltaNetShape shape_;
  Arena memory_;
  Rows states_;                     // by slot, layer and value head
  Rows pending_;                    // by slot, layer and distance from `applied`
  Rows copies_;                     // by thread: a state, then an output that nobody reads
  std::vector<Progress> progress_;  // by slot and layer
};

}  // namespace lode::host
