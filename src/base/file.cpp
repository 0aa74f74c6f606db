#include "base/file.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/error.hpp"
#include "base/os.hpp"
#include "base/portable.hpp"

namespace lode {
namespace {

std::string reason() { return os::last_error().message(); }

Descriptor open_for_reading(const std::filesystem::path& path, os::Access access) {
  const int number = os::open_file(path, access);
  if (number < 0) reject("cannot open {}: {}", path.string(), reason());
  return Descriptor(number);
}

/// Fills `out`, asking for multiples of `unit` bytes.
void read_at(const Descriptor& file, const std::filesystem::path& path, uint64_t offset,
             std::span<std::byte> out, size_t unit) {
  while (!out.empty()) {
    const int64_t result =
        os::read_at(file.number(), offset, {out.data(), round_up(out.size(), unit)});
    if (result < 0) fail("cannot read {}: {}", path.string(), reason());
    const size_t count = std::min(static_cast<size_t>(result), out.size());
    out = out.subspan(count);
    offset += count;
    if (!out.empty() && (count == 0 || count % unit != 0)) {
      fail("{} ends at byte {}, where {} more were expected: it changed while in use",
           path.string(), offset, out.size());
    }
  }
}

/// A name beside `path` that no other thread or process is using.
std::filesystem::path draft_of(const std::filesystem::path& path) {
  static std::atomic<int> count = 0;
  return fmt::format("{}.{}-{}.part", path.string(), os::process_id(), count++);
}

Descriptor create(const std::filesystem::path& path, const std::filesystem::path& draft) {
  std::error_code ignored;
  const auto existing = std::filesystem::status(path, ignored);
  if (exists(existing) && !is_regular_file(existing)) {
    reject("cannot write {}: expected the name of a file, found a folder or device", path.string());
  }
  const int number = os::open_file(draft, os::Access::kCreate);
  if (number < 0) reject("cannot write {}: {}", path.string(), reason());
  return Descriptor(number);
}

std::mutex mapped_files_mutex;
std::vector<const MappedFile*> mapped_files;

/// Nothing that holds the mutex reads a mapping, so a thread that faults in one may take it. It
/// also lets only the first of several such threads speak.
void explain_lost_page(const std::byte* address) {
  const std::scoped_lock lock(mapped_files_mutex);
  for (const MappedFile* file : mapped_files) {
    if (!file->holds({address, 1})) continue;
    const std::string message = fmt::format(
        "\nerror: {} can no longer be read: it shrank while in use, or its disk failed. Restore it "
        "and start again. To replace a file that is in use, rename the new one over it\n",
        file->path().string());
    std::fputs(message.c_str(), stderr);
    std::fflush(stderr);
    std::_Exit(1);
  }
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) os::close_file(number_);
}

MappedFile::MappedFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open_for_reading(path_, os::Access::kRead)) {
  const int64_t size = os::regular_size(descriptor_.number());
  if (size < 0) {
    reject("{}: expected a regular file, found a folder, pipe or device", path_.string());
  }
  if (size == 0) return;
  const std::byte* start = os::map_file(descriptor_.number(), size);
  if (start == nullptr) fail("cannot map {}: {}", path_.string(), reason());
  bytes_ = {start, static_cast<size_t>(size)};
  const std::scoped_lock lock(mapped_files_mutex);
  mapped_files.push_back(this);
}

MappedFile::~MappedFile() {
  const std::scoped_lock lock(mapped_files_mutex);
  std::erase(mapped_files, this);
  if (!bytes_.empty()) os::unmap_file(bytes_);
}

bool MappedFile::holds(std::span<const std::byte> part) const {
  const std::less_equal<const std::byte*> in_order;
  return in_order(bytes_.data(), part.data()) &&
         in_order(part.data() + part.size(), bytes_.data() + size());
}

void MappedFile::read(uint64_t offset, std::span<std::byte> out) const {
  read_at(descriptor_, path_, offset, out, 1);
}

void MappedFile::prefetch(std::span<const std::byte> part) const {
  if (!part.empty()) os::prefetch(part);
}

void MappedFile::release(std::span<const std::byte> part) const {
  // Any other memory would lose its contents.
  if (holds(part)) {
    // Reading a byte can map the whole huge page around it, neighbours that were released included.
    constexpr size_t kHugePage = size_t{2} << 20;
    const size_t first = part.data() - bytes_.data();
    const size_t start = first - std::min(first, kHugePage);
    const size_t end = std::min(first + part.size() + kHugePage, size());
    os::release(bytes_.subspan(start, end - start));
  }
}

bool is_cached(const std::byte* mapped) { return os::is_cached(mapped); }

void MappedFile::expect_random_reads() const { os::expect_random_reads(descriptor_.number()); }

std::unique_ptr<DirectFile> DirectFile::open(const MappedFile& file) {
  const int number = os::reopen_direct(file.descriptor_.number());
  if (number < 0) return nullptr;
  auto direct = std::make_unique<DirectFile>(file, number);
  // Some file systems refuse only when they are read.
  alignas(kAlignment) std::array<std::byte, kAlignment> block;
  if (os::read_at(number, 0, block) < 0) return nullptr;
  return direct;
}

void DirectFile::read(uint64_t offset, std::span<std::byte> out) const {
  read_at(descriptor_, file_.path(), offset, out, kAlignment);
}

void report_lost_mappings() { os::on_lost_page(explain_lost_page); }

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)), draft_(draft_of(path_)), descriptor_(create(path_, draft_)) {}

AtomicFile::~AtomicFile() {
  std::error_code committed;
  remove(draft_, committed);
}

void AtomicFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const int64_t count = os::write_at(descriptor_.number(), size_, bytes);
    if (count < 0) fail("cannot write {}: {}", path_.string(), reason());
    size_ += count;
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void AtomicFile::commit() {
  if (!os::sync(descriptor_.number())) fail("cannot write {}: {}", path_.string(), reason());
  commit_lazily();
}

void AtomicFile::commit_lazily() {
  if (!os::replace(draft_, path_)) fail("cannot write {}: {}", path_.string(), reason());
}

std::string read_file(const std::filesystem::path& path) {
  const Descriptor file = open_for_reading(path, os::Access::kStream);
  std::string text;
  std::array<char, 1 << 16> buffer;
  while (true) {
    const int64_t count = os::read_next(file.number(), std::as_writable_bytes(std::span(buffer)));
    if (count == 0) return text;
    if (count < 0) reject("cannot read {}: {}", path.string(), reason());
    text.append(buffer.data(), static_cast<size_t>(count));
  }
}

void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  write_file(path, std::as_bytes(std::span(text)));
}

}  // namespace lode
