#include "gpu/batch_writer.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace lode::gpu {

BatchWriter::BatchWriter(Driver& driver, const Shape& shape, const Capacity& capacity,
                         const Memory& memory)
    : driver_(driver),
      capacity_(capacity),
      memory_(memory),
      slots_(capacity.slots),
      tables_(driver.allocate_host(BatchTables::bytes(shape, capacity))) {}

void BatchWriter::write(const Batch& batch) {
  check(batch);
  Arena arena(tables_.get());
  const BatchTables tables(arena, batch.rows(), static_cast<int>(batch.spans.size()),
                           batch.ngram_rows.bytes());
  int row = 0;
  for (int index = 0; const Span& span : batch.spans) {
    int& window_start = slots_[span.slot].window_start;
    const int pending = span.start == 0 || window_start < 0 ? 0 : span.start - window_start;
    window_start = batch.path == Path::kDecode ? span.start : -1;
    update_pages(span);

    tables.spans[index] = {span.slot, span.start, span.count, row, pending, span.sampler};
    for (int i = 0; i < span.count; ++i, ++row) {
      const Token next = i + 1 < span.count ? batch.tokens[row + 1] : std::max(span.following, 0);
      tables.rows[row] = {batch.tokens[row], next, span.slot, span.start + i, index, i,
                          span.count - 1 - i};
    }
    ++index;
  }
  write_adjustments(batch, tables.adjustments);
  std::copy_n(batch.ngram_rows.data, batch.ngram_rows.bytes(), tables.ngram_rows);
}

void BatchWriter::check(const Batch& batch) const {
  bool fits =
      batch.rows() <= capacity_.rows && std::cmp_less_equal(batch.spans.size(), capacity_.slots);
  for (const Span& span : batch.spans) {
    fits = fits && span.slot < capacity_.slots && span.start + span.count <= capacity_.context &&
           (batch.path == Path::kPrompt || span.count <= kMaxWindow);
    if (!fits) break;
    const int window_start = slots_[span.slot].window_start;
    if (span.start != 0 && window_start >= 0 &&
        (span.start <= window_start || span.start > window_start + kMaxWindow)) {
      fail("slot {} cannot resume at position {} after a window at {}", span.slot, span.start,
           window_start);
    }
  }
  if (!fits)
    fail("a pass of {} rows in {} spans exceeds what the GPU was opened for", batch.rows(),
         batch.spans.size());
}

void BatchWriter::update_pages(const Span& span) {
  const auto wanted = span.pages.first(std::min<size_t>(span.pages.size(), memory_.slot_pages));
  std::vector<int32_t>& known = slots_[span.slot].pages;
  const size_t same = std::ranges::mismatch(wanted, known).in1 - wanted.begin();
  if (same == wanted.size()) return;
  known.assign(wanted.begin(), wanted.end());
  driver_.upload(memory_.pages + span.slot * memory_.slot_pages + same, &known[same],
                 wanted.subspan(same).size_bytes());
}

void BatchWriter::write_adjustments(const Batch& batch, AdjustmentList* lists) {
  size_t bytes = 0;
  for (const auto& [list, mask] : batch.steering) {
    bytes += std::span(list).size_bytes() + (mask ? mask->words().size_bytes() : 0);
  }
  if (bytes > adjustment_room_) {
    adjustments_ = driver_.allocate_host(2 * bytes);
    adjustment_room_ = 2 * bytes;
  }
  std::fill_n(lists, batch.rows(), AdjustmentList{});
  uint8_t* next = adjustments_.get();
  const auto append = [&]<class T>(std::span<const T> values) {
    T* start = reinterpret_cast<T*>(std::exchange(next, next + values.size_bytes()));
    std::ranges::copy(values, start);
    return start;
  };
  for (const auto& [list, mask] : batch.steering) {
    *lists++ = {append(std::span(list)), static_cast<int>(list.size()),
                mask ? append(mask->words()) : nullptr};
  }
}

}  // namespace lode::gpu
