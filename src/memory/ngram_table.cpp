#include "memory/ngram_table.hpp"

#include <algorithm>

#include "base/portable.hpp"
#include "base/stopwatch.hpp"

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
}

Matrix NgramTable::gather(std::span<const uint64_t> rows) {
  gathered_.resize(rows.size() * row_bytes_);
  pool_.run(static_cast<int>(ceil_div(rows.size(), kTaskRows)), [&](int task, int /*thread*/) {
    const size_t first = task * kTaskRows;
    read(rows.subspan(first, std::min(kTaskRows, rows.size() - first)),
         &gathered_[first * row_bytes_]);
  });
  return {gathered_.data(), table_.type, static_cast<int>(rows.size()), table_.extent(0)};
}

void NgramTable::read_ahead(std::vector<uint64_t> rows) {
  reader_ = std::jthread([this, wanted = std::move(rows)](const std::stop_token& stop) {
    for (size_t i = 0; i < wanted.size() && !stop.stop_requested(); ++i) prefetch(wanted[i]);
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
