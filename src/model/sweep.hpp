// The order in which a sweep (SweepStep) takes its rows through the layers.
#pragma once

#include "model/runner.hpp"

namespace lode {

/// Cuts `rows` from `position` on into few parts of about one size, none above `most`, which end at
/// multiples of kPromptAlignment. Returns the rows of the first.
int first_even_part(int position, int rows, int most);

/// Each step is for Runner::run, with `step_program`. Until the last has run, the slot's state is
/// fit for nothing else. Backend::end_sweep must follow.
class Sweep {
 public:
  Sweep(Runner& runner, const Rows& rows);

  int slot() const { return step_.slot; }
  int layer() const { return step_.sweep.layer; }
  const Rows& step() const { return step_; }
  bool is_at_last_step() const { return step_.sweep.is_last_layer && ends_layer(); }
  /// The rows that would have gone through all layers, for the work of those that are done.
  int rows_worth() const { return step_.sweep.rows * layer() / layers_; }

  void advance();

 private:
  bool ends_layer() const { return step_.sweep.first_row + step_.count == step_.sweep.rows; }
  void go_to(int layer, int first_row);

  int position_;
  int layers_;
  int pass_rows_;
  Rows step_;
};

}  // namespace lode
