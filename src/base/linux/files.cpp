#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/disk.hpp"
#include "base/os.hpp"

namespace lode::os {
namespace {

namespace fs = std::filesystem;

int flags_for(Access access) {
  switch (access) {
    case Access::kStream:
      return O_RDONLY;
    case Access::kRead:
      return O_RDONLY | O_NONBLOCK;
    case Access::kCreate:
      return O_WRONLY | O_CREAT | O_TRUNC;
    default:
      return O_RDWR | O_CREAT | O_NOFOLLOW;
  }
}

/// Repeats a call that a signal broke off.
int64_t patiently(auto call, auto... arguments) {
  while (true) {
    const ssize_t count = call(arguments...);
    if (count >= 0 || errno != EINTR) return count;
  }
}

std::byte* page_of(const std::byte* address) {
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  return const_cast<std::byte*>(address) - reinterpret_cast<uintptr_t>(address) % page;
}

/// madvise on the pages that hold `part`.
void advise(std::span<const std::byte> part, int advice) {
  std::byte* const start = page_of(part.data());
  madvise(start, part.data() + part.size() - start, advice);
}

}  // namespace

bool means_full_disk(const std::error_code& error) {
  return error.value() == ENOSPC || error.value() == EDQUOT;
}

int open_file(const fs::path& path, Access access) {
  return open(path.c_str(), flags_for(access) | O_CLOEXEC, 0666);
}

int reopen_direct(int file) {
  return open(fmt::format("/proc/self/fd/{}", file).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
}

void close_file(int file) { close(file); }

int64_t regular_size(int file) {
  struct stat status{};
  return fstat(file, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

int64_t read_next(int file, std::span<std::byte> out) {
  return patiently(read, file, out.data(), out.size());
}

int64_t read_at(int file, uint64_t offset, std::span<std::byte> out) {
  return patiently(pread, file, out.data(), out.size(), static_cast<off_t>(offset));
}

int64_t write_at(int file, uint64_t offset, std::span<const std::byte> bytes) {
  return patiently(pwrite, file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
}

bool resize(int file, uint64_t size) { return ftruncate(file, static_cast<off_t>(size)) == 0; }

bool sync(int file) { return fsync(file) == 0; }

bool replace(const fs::path& from, const fs::path& to) {
  return ::rename(from.c_str(), to.c_str()) == 0;
}

bool restrict_to_owner(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 &&
         chmod(path.c_str(), S_ISDIR(status.st_mode) ? S_IRWXU : S_IRUSR | S_IWUSR) == 0;
}

// A file system that has no locks grants them all.
int lock_folder(const fs::path& folder, bool& busy) {
  const int number = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  busy = number >= 0 && flock(number, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (!busy) return number;
  close(number);
  return -1;
}

void expect_random_reads(int file) { posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM); }

void write_back(int file, uint64_t offset, uint64_t count) {
  sync_file_range(file, static_cast<off_t>(offset), static_cast<off_t>(count),
                  SYNC_FILE_RANGE_WRITE);
}

void prefetch(std::span<const std::byte> mapped) { advise(mapped, MADV_WILLNEED); }

void release(std::span<const std::byte> mapped) { advise(mapped, MADV_DONTNEED); }

bool is_cached(const std::byte* mapped) {
  unsigned char state = 0;
  return mincore(page_of(mapped), 1, &state) == 0 && (state & 1) != 0;
}

const std::byte* map_file(int file, size_t size) {
  const void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  return start == MAP_FAILED ? nullptr : static_cast<const std::byte*>(start);
}

void unmap_file(std::span<const std::byte> mapped) {
  munmap(const_cast<std::byte*>(mapped.data()), mapped.size());
}

void on_lost_page(void (*handler)(const std::byte* address)) {
  static decltype(handler) told = nullptr;
  told = handler;
  struct sigaction action{};
  action.sa_sigaction = [](int number, siginfo_t* fault, void* /*context*/) {
    if (fault->si_code == BUS_ADRERR) told(static_cast<const std::byte*>(fault->si_addr));
    std::signal(number, SIG_DFL);
    std::raise(number);
  };
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace lode::os

uint64_t lode::allocated_bytes(const std::filesystem::path& path) {
  constexpr uint64_t kBlockBytes = 512;
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_blocks * kBlockBytes : 0;
}
