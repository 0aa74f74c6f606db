#include "model/sweep.hpp"

#include <algorithm>

namespace lode {

int first_even_part(int position, int rows, int most) {
  if (rows <= most) return rows;
  const int size = round_up(ceil_div(rows, ceil_div(rows, most)), kPromptAlignment);
  return (position + std::min(size, most)) / kPromptAlignment * kPromptAlignment - position;
}

Sweep::Sweep(Runner& runner, const Rows& rows)
    : position_(runner.sequence(rows.slot).position),
      layers_(static_cast<int>(runner.weights().blocks.size())),
      pass_rows_(runner.plan().capacity.rows),
      step_{.slot = rows.slot, .sweep = {.rows = rows.count}} {
  go_to(0, 0);
}

void Sweep::advance() {
  ends_layer() ? go_to(layer() + 1, 0) : go_to(layer(), step_.sweep.first_row + step_.count);
}

void Sweep::go_to(int layer, int first_row) {
  const int rows = step_.sweep.rows;
  step_.count = first_even_part(position_ + first_row, rows - first_row, pass_rows_);
  step_.sweep = {rows, first_row, layer, layer + 1 == layers_};
}

}  // namespace lode
