#include "memory/ngram_table.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/error.hpp"
#include "base/portable.hpp"
#include "base/stopwatch.hpp"
#include "formats/types/floats.hpp"

namespace lode {
namespace {

/// A decode window is one task, which the caller does without waking another thread.
constexpr size_t kTaskRows = 256;

/// A read from the page cache takes about a microsecond, and one from an SSD fifty or more.
constexpr double kDiskSeconds = 30e-6;

}  // namespace

NgramTable::NgramTable(const Tensor& table, int threads)
    : table_(table), row_bytes_(table.matrix().row_bytes()), pool_(threads) {
  table.file->expect_random_reads();
  for (int byte = 0; table.fp8_scale != 0 && byte < 256; ++byte) {
    const float magnitude =
        (byte & 0x7F) == kFp8Nan ? NAN : fp8_magnitude(static_cast<uint8_t>(byte), 1);
    fp8_values_.push_back((byte < 128 ? magnitude : -magnitude) * table.fp8_scale);
  }
}

Matrix NgramTable::gather(std::span<const uint64_t> rows) {
  gathered_.resize(rows.size() * row_bytes_);
  const bool widens = !fp8_values_.empty();
  if (widens) widened_.resize(gathered_.size());
  const size_t first_ahead = ahead_.gathered;
  if (ahead_.goes_on_with(rows)) ahead_.gathered += rows.size();
  const bool is_ahead = ahead_.gathered != first_ahead;
  pool_.run(static_cast<int>(ceil_div(rows.size(), kTaskRows)), [&](int task, int /*thread*/) {
    const size_t first = task * kTaskRows;
    const size_t end = std::min(first + kTaskRows, rows.size());
    std::byte* const out = &gathered_[first * row_bytes_];
    if (is_ahead && first_ahead + end <= ahead_.read) {
      std::copy_n(&ahead_.bytes[(first_ahead + first) * row_bytes_], (end - first) * row_bytes_,
                  out);
    } else {
      read(rows.subspan(first, end - first), out);
    }
    for (size_t i = first * row_bytes_; widens && i < end * row_bytes_; ++i)
      widened_[i] = fp8_values_[static_cast<size_t>(gathered_[i])];
  });
  return {widens ? reinterpret_cast<const std::byte*>(widened_.data()) : gathered_.data(),
          widens ? WeightType::F32 : table_.type, static_cast<int>(rows.size()), table_.extent(0)};
}

bool NgramTable::Ahead::goes_on_with(std::span<const uint64_t> next) const {
  return std::ranges::mismatch(next, std::span(rows).subspan(gathered)).in1 == next.end();
}

void NgramTable::read_ahead(std::vector<uint64_t> rows) {
  if (ahead_.goes_on_with(rows)) return;
  reader_ = {};
  ahead_.rows = std::move(rows);
  ahead_.bytes.resize(ahead_.rows.size() * row_bytes_);
  ahead_.read = ahead_.gathered = 0;
  reader_ = std::jthread([this](const std::stop_token& stop) {
    try {
      for (const auto part : std::views::chunk(ahead_.rows, kTaskRows)) {
        if (stop.stop_requested()) return;
        read(part, &ahead_.bytes[ahead_.read * row_bytes_]);
        ahead_.read += part.size();
      }
    } catch (const Error&) {
      return;  // `gather` will meet it again, and has a request to fail
    }
  });
}

void NgramTable::prefetch(uint64_t row) const {
  table_.file->prefetch(table_.data().subspan(row * row_bytes_, row_bytes_));
}

// Asking for rows ahead costs as much as reading cached ones, so it begins only when a read has had
// to wait. All that remain are then on their way from the disk together.
void NgramTable::read(std::span<const uint64_t> rows, std::byte* out) const {
  bool prefetched = false;
  Stopwatch watch;
  for (size_t i = 0; i < rows.size(); ++i) {
    table_.file->read(table_.offset + rows[i] * row_bytes_, {out + i * row_bytes_, row_bytes_});
    if (prefetched || watch.lap() < kDiskSeconds) continue;
    for (const uint64_t row : rows.subspan(i + 1)) prefetch(row);
    prefetched = true;
  }
}

}  // namespace lode
