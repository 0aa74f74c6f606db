#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <vector>

#include "base/disk.hpp"

namespace lode {

/// A file that is arriving. It is cut into pieces, each of which one thread fills from its start. A
/// table after the last byte says how full each is, so that a later process can go on.
class PartFile {
 public:
  /// Keeps what an earlier attempt left at `path`.
  PartFile(std::filesystem::path path, uint64_t size, uint64_t piece_bytes);

  uint64_t size() const { return size_; }
  size_t pieces() const { return filled_.size(); }
  uint64_t end_of(size_t piece) const { return std::min((piece + 1) * piece_bytes_, size_); }
  /// The offset of a piece's first missing byte, or its end.
  uint64_t next_of(size_t piece) const;
  uint64_t missing_bytes() const;

  /// Stores bytes that leave no gap in any piece. Returns how many of them were missing.
  uint64_t write(uint64_t offset, std::span<const std::byte> bytes);

  /// The SHA-256 of the whole, which it reads as it arrives. Empty if `stop` comes first.
  std::string hash(const std::stop_token& stop) const;

  /// Drops the table, and gives the file its final name.
  void commit(const std::filesystem::path& path);

 private:
  RandomAccessFile file_;
  uint64_t size_;
  uint64_t piece_bytes_;
  mutable std::mutex mutex_;
  mutable std::condition_variable_any grown_;
  std::vector<uint64_t> filled_;  // bytes of each piece
};

}  // namespace lode
