#include "base/disk.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT;
  fail("cannot {} {}: {}{}", verb, path.string(), std::generic_category().message(errno),
       full ? ". Free some space and try again" : "");
}

int open_or_fail(const fs::path& path, int flags) {
  const int number = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (number < 0) fail_to("open", path);
  return number;
}

/// Calls pread or pwrite until all of `bytes` have moved.
void move_all(auto call, int descriptor, auto bytes, uint64_t offset, std::string_view verb,
              const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = call(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count == 0) errno = ENODATA;
    if (count <= 0) fail_to(verb, path);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

}  // namespace

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return exists(path, ignored);
}

void make_folder(const fs::path& path) {
  if (std::error_code error; !create_directories(path, error) && error) {
    fail("cannot create the folder {}: {}", path.string(), error.message());
  }
}

uint64_t allocated_bytes(const fs::path& path) {
  constexpr uint64_t kBlockBytes = 512;
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_blocks * kBlockBytes : 0;
}

void write_private_file(const fs::path& path, std::string_view text) {
  struct Mask {
    mode_t before = umask(S_IRWXG | S_IRWXO);
    ~Mask() { umask(before); }
  };
  const Mask mask;
  write_file(path, text);
}

RandomAccessFile::RandomAccessFile(fs::path path)
    : path_(std::move(path)), descriptor_(open_or_fail(path_, O_RDWR | O_CREAT | O_NOFOLLOW)) {}

void RandomAccessFile::read(uint64_t offset, std::span<std::byte> out) const {
  move_all(pread, descriptor_.number(), out, offset, "read", path_);
}

void RandomAccessFile::write(uint64_t offset, std::span<const std::byte> bytes) const {
  move_all(pwrite, descriptor_.number(), bytes, offset, "write", path_);
}

void RandomAccessFile::resize(uint64_t size) const {
  if (ftruncate(descriptor_.number(), static_cast<off_t>(size)) != 0) fail_to("write", path_);
}

void RandomAccessFile::write_back(uint64_t offset, uint64_t count) const {
  sync_file_range(descriptor_.number(), static_cast<off_t>(offset), static_cast<off_t>(count),
                  SYNC_FILE_RANGE_WRITE);
}

void RandomAccessFile::sync() const {
  if (fsync(descriptor_.number()) != 0) fail_to("write", path_);
}

// A file system that has no locks grants them all.
FolderLock::FolderLock(const fs::path& folder)
    : descriptor_(open_or_fail(folder, O_RDONLY | O_DIRECTORY)),
      held_(flock(descriptor_.number(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {}

}  // namespace lode
