#include "gpu/batch_writer.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace lode::gpu {

void BatchWriter::Attachments::reset(Driver& driver, size_t bytes) {
  used_ = 0;
  if (bytes <= room_) return;
  memory_ = driver.allocate_host(2 * bytes);
  room_ = 2 * bytes;
}

template <class T>
const T* BatchWriter::Attachments::append(std::span<const T> values) {
  T* start = reinterpret_cast<T*>(memory_.get() + used_);
  std::ranges::copy(values, start);
  used_ += values.size_bytes();
  return start;
}

BatchWriter::BatchWriter(Driver& driver, const Shape& shape, const Capacity& capacity,
                         const Memory& memory)
    : driver_(driver),
      width_(shape.width),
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
  int place = 0;
  for (int index = 0; const Span& span : batch.spans) {
    int& window_start = slots_[span.slot].window_start;
    const int pending = span.start == 0 || window_start < 0 ? 0 : span.start - window_start;
    window_start = batch.path == Path::kDecode ? span.start : -1;
    update_pages(span);

    tables.spans[index] = {span.slot, span.start, span.count, row, pending, span.sampler};
    for (int i = 0; i < span.count; ++i, ++row) {
      const Token next = i + 1 < span.count ? batch.tokens[row + 1] : std::max(span.following, 0);
      tables.rows[row] = {.token = batch.tokens[row],
                          .next = next,
                          .slot = span.slot,
                          .position = span.start + i,
                          .span = index,
                          .before = i,
                          .after = span.count - 1 - i,
                          .place = place + BatchTables::kMargin + i,
                          .vector = nullptr};
    }
    for (int i = -BatchTables::kMargin; i < span.count + BatchTables::kMargin; ++i) {
      std::ranges::copy(place_of(span.start + i, span.images), tables.places[place++].values);
    }
    ++index;
  }
  write_adjustments(batch, tables.adjustments);
  if (batch.sweep.layer == 0) write_image_vectors(batch, tables.rows);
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
  adjustments_.reset(driver_, bytes);
  std::fill_n(lists, batch.rows(), AdjustmentList{});
  for (const auto& [list, mask] : batch.steering) {
    *lists++ = {adjustments_.append(std::span(list)), static_cast<int>(list.size()),
                mask ? adjustments_.append(mask->words()) : nullptr};
  }
}

void BatchWriter::write_image_vectors(const Batch& batch, Row* rows) {
  const std::span all(rows, batch.rows());
  const auto vector_of = [&](const Row& row) {
    return vector_at(row.position, batch.spans[row.span].images, width_);
  };
  size_t bytes = 0;
  for (const Row& row : all) bytes += vector_of(row).size_bytes();
  vectors_.reset(driver_, bytes);
  for (Row& row : all) {
    if (const auto vector = vector_of(row); !vector.empty()) row.vector = vectors_.append(vector);
  }
}

}  // namespace lode::gpu
