#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/error.hpp"
#include "base/portable.hpp"

namespace lode {
namespace {

std::string reason() { return std::generic_category().message(errno); }

Descriptor open_for_reading(const std::filesystem::path& path, int flags) {
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC | flags);
  if (number < 0) reject("cannot open {}: {}", path.string(), reason());
  return Descriptor(number);
}

/// Fills `out`, asking for multiples of `unit` bytes.
void read_at(const Descriptor& file, const std::filesystem::path& path, uint64_t offset,
             std::span<std::byte> out, size_t unit) {
  while (!out.empty()) {
    const ssize_t result =
        pread(file.number(), out.data(), round_up(out.size(), unit), static_cast<off_t>(offset));
    if (result < 0 && errno == EINTR) continue;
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

/// madvise on the pages that hold `part`. Advice is only a hint, so a refusal is no failure.
void advise(std::span<const std::byte> part, int advice) {
  if (part.empty()) return;
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = reinterpret_cast<uintptr_t>(part.data()) % page;
  madvise(const_cast<std::byte*>(part.data() - lead), part.size() + lead, advice);
}

/// A name beside `path` that no other thread or process is using.
std::filesystem::path draft_of(const std::filesystem::path& path) {
  static std::atomic<int> count = 0;
  return fmt::format("{}.{}-{}.part", path.string(), getpid(), count++);
}

Descriptor create(const std::filesystem::path& path, const std::filesystem::path& draft) {
  std::error_code ignored;
  const auto existing = std::filesystem::status(path, ignored);
  if (exists(existing) && !is_regular_file(existing)) {
    reject("cannot write {}: expected the name of a file, found a folder or device", path.string());
  }
  const int number = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (number < 0) reject("cannot write {}: {}", path.string(), reason());
  return Descriptor(number);
}

std::mutex mapped_files_mutex;
std::vector<const MappedFile*> mapped_files;

/// Nothing that holds the mutex reads a mapping, so a thread that faults in one may take it. It
/// also lets only the first of several such threads speak.
void on_bus_error(int number, siginfo_t* fault, void* /*context*/) {
  if (fault->si_code == BUS_ADRERR) {
    const std::scoped_lock lock(mapped_files_mutex);
    for (const MappedFile* file : mapped_files) {
      if (!file->holds({static_cast<const std::byte*>(fault->si_addr), 1})) continue;
      const std::array<std::string_view, 3> message = {
          "\nerror: ", file->path().native(),
          " can no longer be read: it shrank while in use, or its disk failed. Restore it and "
          "start again. To replace a file that is in use, rename the new one over it\n"};
      for (const std::string_view part : message) {
        if (write(STDERR_FILENO, part.data(), part.size()) < 0) break;
      }
      _exit(1);
    }
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

Descriptor::~Descriptor() { close(number_); }

// O_NONBLOCK, because opening a named pipe would otherwise wait for a writer.
MappedFile::MappedFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open_for_reading(path_, O_NONBLOCK)) {
  struct stat status{};
  if (fstat(descriptor_.number(), &status) != 0 || !S_ISREG(status.st_mode)) {
    reject("{}: expected a regular file, found a folder, pipe or device", path_.string());
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  const void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_.number(), 0);
  if (start == MAP_FAILED) fail("cannot map {}: {}", path_.string(), reason());
  bytes_ = {static_cast<const std::byte*>(start), size};
  const std::scoped_lock lock(mapped_files_mutex);
  mapped_files.push_back(this);
}

MappedFile::~MappedFile() {
  const std::scoped_lock lock(mapped_files_mutex);
  std::erase(mapped_files, this);
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

bool MappedFile::holds(std::span<const std::byte> part) const {
  const std::less_equal<const std::byte*> in_order;
  return in_order(bytes_.data(), part.data()) &&
         in_order(part.data() + part.size(), bytes_.data() + size());
}

void MappedFile::read(uint64_t offset, std::span<std::byte> out) const {
  read_at(descriptor_, path_, offset, out, 1);
}

void MappedFile::prefetch(std::span<const std::byte> part) const { advise(part, MADV_WILLNEED); }

void MappedFile::release(std::span<const std::byte> part) const {
  // Any other memory would lose its contents.
  if (holds(part)) {
    // Reading a byte can map the whole huge page around it, neighbours that were released included.
    constexpr size_t kHugePage = size_t{2} << 20;
    const size_t first = part.data() - bytes_.data();
    const size_t start = first - std::min(first, kHugePage);
    const size_t end = std::min(first + part.size() + kHugePage, size());
    advise(bytes_.subspan(start, end - start), MADV_DONTNEED);
  }
}

void MappedFile::expect_random_reads() const {
  posix_fadvise(descriptor_.number(), 0, 0, POSIX_FADV_RANDOM);
}

std::unique_ptr<DirectFile> DirectFile::open(const MappedFile& file) {
  // By its descriptor, since the name may by now be another file's.
  const std::string name = fmt::format("/proc/self/fd/{}", file.descriptor_.number());
  const int number = ::open(name.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
  if (number < 0) return nullptr;
  auto direct = std::make_unique<DirectFile>(file, number);
  // Some file systems refuse only when they are read.
  alignas(kAlignment) std::array<std::byte, kAlignment> block;
  if (pread(number, block.data(), block.size(), 0) < 0) return nullptr;
  return direct;
}

void DirectFile::read(uint64_t offset, std::span<std::byte> out) const {
  read_at(descriptor_, file_.path(), offset, out, kAlignment);
}

void report_lost_mappings() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)), draft_(draft_of(path_)), descriptor_(create(path_, draft_)) {}

AtomicFile::~AtomicFile() { unlink(draft_.c_str()); }

void AtomicFile::append(std::span<const std::byte> bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot write {}: {}", path_.string(), reason());
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_.number()) != 0 || rename(draft_.c_str(), path_.c_str()) != 0) {
    fail("cannot write {}: {}", path_.string(), reason());
  }
}

std::string read_file(const std::filesystem::path& path) {
  const Descriptor file = open_for_reading(path, 0);
  std::string text;
  std::array<char, 1 << 16> buffer;
  while (true) {
    const ssize_t count = read(file.number(), buffer.data(), buffer.size());
    if (count == 0) return text;
    if (count < 0 && errno == EINTR) continue;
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
