// Files that are written in place, locked or kept private, and the space that they take.
#pragma once

#include <functional>

#include "base/file.hpp"

namespace lode {

/// False too if the system will not tell.
bool is_there(const std::filesystem::path& path);

/// Makes a folder and its parents, unless they are there.
void make_folder(const std::filesystem::path& path);

/// The same, and only its owner may enter it.
void make_private_folder(const std::filesystem::path& path);

/// The disk space that a file takes, which leaves out its holes. 0 if it is missing.
uint64_t allocated_bytes(const std::filesystem::path& path);

/// Has `write` make a file at the path that it is given, which then takes the place of `path`. Only
/// its owner can ever read it.
void write_privately(const std::filesystem::path& path,
                     const std::function<void(const std::filesystem::path&)>& write);
void write_private_file(const std::filesystem::path& path, std::string_view text);

/// A file that several threads read and write at any offset. It is created if it is missing.
class RandomAccessFile {
 public:
  explicit RandomAccessFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  void read(uint64_t offset, std::span<std::byte> out) const;
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  /// What it gains reads as zeros, and takes no space until it is written.
  void resize(uint64_t size) const;
  /// Starts to send a range to the disk, so that `sync` has less to wait for.
  void write_back(uint64_t offset, uint64_t count) const;
  void sync() const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
};

/// Keeps other processes from locking the same folder, for as long as it or its process lives.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);

  /// False if another process has the lock.
  explicit operator bool() const { return !busy_; }

 private:
  bool busy_ = false;
  Descriptor descriptor_;
};

}  // namespace lode
