#include "ops/host/delta_state.hpp"

#include <algorithm>

namespace lode::host {

DeltaState::DeltaState(const DeltaNetShape& shape, int slots, int threads)
    : shape_(shape),
      memory_(bytes(shape, slots, threads)),
      states_(memory_.rows(slots * shape.layers * shape.value_heads,
                           shape.head_size * shape.head_size)),
      pending_(memory_.rows(slots * shape.layers * kMaxWindow, input_width(shape))),
      copies_(memory_.rows(threads, (shape.head_size + 1) * shape.head_size)),
      progress_(product(slots, shape.layers)) {}

size_t DeltaState::bytes(const DeltaNetShape& shape, int slots, int threads) {
  const int s = shape.head_size;
  const size_t layer = product(shape.value_heads, s, s) + product(kMaxWindow, input_width(shape));
  return sizeof(float) * (product(slots, shape.layers, layer) + product(threads, s + 1, s));
}

DeltaStep DeltaState::step_of(Vector inputs, int head) const {
  const int key_head = head % shape_.key_heads;
  const auto at = [&](int index) { return part(inputs, index, shape_.head_size).data(); };
  const float* const gates = inputs.data() + shape_.channels();
  return {at(key_head), at(shape_.key_heads + key_head), at(2 * shape_.key_heads + head),
          gates[head], gates[shape_.value_heads + head]};
}

void DeltaState::advance(int layer, const Pass& pass, Rows inputs, Rows out, Recurrence recur,
                         ThreadPool& pool) {
  const int s = shape_.head_size;
  const int heads = shape_.value_heads;
  const auto owner = [&](const Span& span) { return span.slot * shape_.layers + layer; };
  const auto progress = [&](const Span& span) -> Progress& {
    return progress_[static_cast<size_t>(owner(span))];
  };
  const auto final_rows = [&](const Span& span) {
    return pass.path() == Path::kPrompt ? span.count : 1;
  };

  for (const Span& span : pass.spans()) {
    const auto [applied, seen] = progress(span);
    if (span.start > 0 && (span.start < applied || span.start > seen)) {
      fail("slot {} can resume at positions {} to {}, but not at {}", span.slot, applied, seen,
           span.start);
    }
  }

  pool.run(static_cast<int>(pass.spans().size()) * heads, [&](int task, int thread) {
    const PlacedSpan& span = pass.span(task / heads);
    const int head = task % heads;
    const std::span<float> stored = states_[owner(span) * heads + head];
    float* const copy = copies_[thread].data();

    if (span.start == 0) std::ranges::fill(stored, 0.0F);
    for (int i = 0; i < span.start - progress(span).applied; ++i) {
      recur(step_of(pending_[owner(span) * kMaxWindow + i], head), s, stored.data(),
            copy + stored.size());
    }
    for (int i = 0; i < span.count; ++i) {
      if (i == final_rows(span)) std::ranges::copy(stored, copy);
      recur(step_of(inputs[span.first + i], head), s, i < final_rows(span) ? stored.data() : copy,
            part(out[span.first + i], head, s).data());
    }
  });

  for (const PlacedSpan& span : pass.spans()) {
    const int settled = final_rows(span);
    std::ranges::copy(inputs.slice(span.first + settled, span.count - settled).all(),
                      pending_[owner(span) * kMaxWindow].data());
    progress(span) = {span.start + settled, span.end()};
  }
}

}  // namespace lode::host
