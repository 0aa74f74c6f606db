#include "hub/part_file.hpp"

#include <algorithm>
#include <numeric>

#include "base/sha256.hpp"

namespace lode {
namespace {

constexpr size_t kHashBytes = 256 << 10;  // stays in a core's cache between the read and the hash

}  // namespace

PartFile::PartFile(std::filesystem::path path, uint64_t size, uint64_t piece_bytes)
    : file_(std::move(path)),
      size_(size),
      piece_bytes_(piece_bytes),
      filled_((size + piece_bytes - 1) / piece_bytes) {
  const auto table = std::as_writable_bytes(std::span(filled_));
  if (file_size(file_.path()) != size + table.size()) {
    file_.resize(0);
    file_.resize(size + table.size());
  }
  file_.read(size, table);
  for (size_t piece = 0; piece < pieces(); ++piece) {
    if (filled_[piece] > end_of(piece) - piece * piece_bytes) filled_[piece] = 0;
  }
}

uint64_t PartFile::next_of(size_t piece) const {
  const std::scoped_lock lock(mutex_);
  return piece * piece_bytes_ + filled_[piece];
}

uint64_t PartFile::missing_bytes() const {
  const std::scoped_lock lock(mutex_);
  return size_ - std::reduce(filled_.begin(), filled_.end());
}

uint64_t PartFile::write(uint64_t offset, std::span<const std::byte> bytes) {
  const uint64_t end = offset + bytes.size();
  uint64_t gained = 0;
  for (size_t piece = offset / piece_bytes_; piece * piece_bytes_ < end; ++piece) {
    const uint64_t from = next_of(piece);
    const uint64_t to = std::min(end, end_of(piece));
    if (from >= to) continue;
    const uint64_t filled = to - piece * piece_bytes_;
    file_.write(from, bytes.subspan(from - offset, to - from));
    file_.write(size_ + piece * sizeof filled, std::as_bytes(std::span(&filled, 1)));
    if (to == end_of(piece)) file_.write_back(piece * piece_bytes_, filled);
    gained += to - from;
    const std::scoped_lock lock(mutex_);
    filled_[piece] = filled;
  }
  grown_.notify_one();
  return gained;
}

std::string PartFile::hash(const std::stop_token& stop) const {
  Sha256 hash;
  std::vector<std::byte> buffer(kHashBytes);
  for (uint64_t at = 0; at < size_;) {
    const auto ready = [&] { return filled_[at / piece_bytes_] - at % piece_bytes_; };
    std::unique_lock lock(mutex_);
    grown_.wait(lock, stop, [&] { return ready() > 0; });
    if (stop.stop_requested()) return "";
    const auto part = std::span(buffer).first(std::min<uint64_t>(ready(), buffer.size()));
    lock.unlock();
    file_.read(at, part);
    hash.add(part);
    at += part.size();
  }
  return hash.finish();
}

void PartFile::commit(const std::filesystem::path& path) {
  file_.sync();
  file_.resize(size_);
  file_.sync();
  rename(file_.path(), path);
}

}  // namespace lode
