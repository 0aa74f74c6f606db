#include "base/disk.hpp"

#include <system_error>

#include "base/error.hpp"
#include "base/os.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path) {
  const std::error_code error = os::last_error();
  fail("cannot {} {}: {}{}", verb, path.string(), error.message(),
       os::means_full_disk(error) ? ". Free some space and try again" : "");
}

void restrict_to_owner(const fs::path& path) {
  if (!os::restrict_to_owner(path)) fail_to("keep other users out of", path);
}

/// Calls read_at or write_at until all of `bytes` have moved.
void move_all(auto call, int descriptor, auto bytes, uint64_t offset, std::string_view verb,
              const fs::path& path) {
  while (!bytes.empty()) {
    const int64_t count = call(descriptor, offset, bytes);
    if (count < 0) fail_to(verb, path);
    if (count == 0) fail("cannot {} {}: it ends at byte {}", verb, path.string(), offset);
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

void make_private_folder(const fs::path& path) {
  make_folder(path);
  restrict_to_owner(path);
}

// Others may be able to read the file's folder, so it is written in one that they cannot.
void write_privately(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  struct Draft {
    fs::path path;
    ~Draft() {
      std::error_code ignored;
      remove(path, ignored);
      remove(path.parent_path(), ignored);
    }
  };
  const Draft draft{path.parent_path() / ".saving" / path.filename()};
  make_private_folder(draft.path.parent_path());
  write(draft.path);
  restrict_to_owner(draft.path);
  if (!os::replace(draft.path, path)) fail_to("write", path);
}

void write_private_file(const fs::path& path, std::string_view text) {
  write_privately(path, [&](const fs::path& draft) { write_file(draft, text); });
}

RandomAccessFile::RandomAccessFile(fs::path path)
    : path_(std::move(path)), descriptor_(os::open_file(path_, os::Access::kUpdate)) {
  if (descriptor_.number() < 0) fail_to("open", path_);
}

void RandomAccessFile::read(uint64_t offset, std::span<std::byte> out) const {
  move_all(os::read_at, descriptor_.number(), out, offset, "read", path_);
}

void RandomAccessFile::write(uint64_t offset, std::span<const std::byte> bytes) const {
  move_all(os::write_at, descriptor_.number(), bytes, offset, "write", path_);
}

void RandomAccessFile::resize(uint64_t size) const {
  if (!os::resize(descriptor_.number(), size)) fail_to("write", path_);
}

void RandomAccessFile::write_back(uint64_t offset, uint64_t count) const {
  os::write_back(descriptor_.number(), offset, count);
}

void RandomAccessFile::sync() const {
  if (!os::sync(descriptor_.number())) fail_to("write", path_);
}

FolderLock::FolderLock(const fs::path& folder) : descriptor_(os::lock_folder(folder, busy_)) {
  if (descriptor_.number() < 0 && !busy_) fail_to("open", folder);
}

}  // namespace lode
