// Reads scattered rows of the n-gram table, which is tens of gigabytes and stays in its file.
#pragma once

#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include "base/thread_pool.hpp"
#include "formats/gguf.hpp"

namespace lode {

/// Rows are fetched with positioned reads rather than through the mapping. That keeps the table out
/// of the resident set, and makes a file that has shrunk an error rather than a signal.
class NgramTable {
 public:
  /// `threads` share the rows of a long prompt; 0 stands for one a core.
  NgramTable(const Tensor& table, int threads);

  /// The rows named, in the table's type, or F32 for FP8. Valid until the next call.
  Matrix gather(std::span<const uint64_t> rows);
  /// Reads these rows while the caller goes on, for later calls of `gather` that name them in this
  /// order. They take the place of any that are left from the last call, unless they come next
  /// there.
  void read_ahead(std::vector<uint64_t> rows);

 private:
  struct Ahead {
    std::vector<uint64_t> rows;
    std::vector<std::byte> bytes;
    std::atomic<size_t> read = 0;  // rows
    size_t gathered = 0;

    bool goes_on_with(std::span<const uint64_t> next) const;
  };

  void read(std::span<const uint64_t> rows, std::byte* out) const;
  void prefetch(uint64_t row) const;

  const Tensor& table_;
  size_t row_bytes_;
  ThreadPool pool_;
  std::vector<std::byte> gathered_;
  std::vector<float> fp8_values_;  // of each byte; empty for another type
  std::vector<float> widened_;
  Ahead ahead_;
  std::jthread reader_;  // last, so that it ends before the rest is destroyed
};

}  // namespace lode
