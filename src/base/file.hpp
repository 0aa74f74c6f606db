// Files. A path that cannot be opened is an InputError that gives the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace lode {

/// Owns an open file of the operating system.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

/// A regular file, open for reading and mapped whole. Any thread may use it.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  /// Whether this is a part of `bytes()`.
  bool holds(std::span<const std::byte> part) const;

  /// Fills `out` from `offset` with a positioned read, which maps no pages into this process.
  void read(uint64_t offset, std::span<std::byte> out) const;

  /// Starts reading a part of `bytes()` from the disk, without waiting for it.
  void prefetch(std::span<const std::byte> part) const;
  /// Takes the pages in and around a part of `bytes()` out of this process's resident set. They
  /// stay readable. Memory outside the file is left alone.
  void release(std::span<const std::byte> part) const;
  /// Turns read-ahead off for `read`, for files that are read in small, scattered pieces.
  void expect_random_reads() const;

 private:
  friend class DirectFile;

  std::filesystem::path path_;
  Descriptor descriptor_;
  std::span<const std::byte> bytes_;
};

/// Whether a byte of a MappedFile can be read without the disk. Asking reads nothing. Linux says
/// yes of every byte of a file that the user neither owns nor may write, and Windows only of pages
/// that this process has read.
bool is_cached(const std::byte* mapped);

/// Reads a MappedFile past the system's cache. Any thread may use it.
class DirectFile {
 public:
  static constexpr size_t kAlignment = 4096;

  /// Null if the file system refuses. `file` must outlive the result.
  static std::unique_ptr<DirectFile> open(const MappedFile& file);
  DirectFile(const MappedFile& file, int descriptor) : file_(file), descriptor_(descriptor) {}

  /// `offset` and the start of `out` are multiples of kAlignment. It may write on to the next one.
  void read(uint64_t offset, std::span<std::byte> out) const;

 private:
  const MappedFile& file_;
  Descriptor descriptor_;
};

/// Reading the bytes of a MappedFile that has shrunk, or whose disk fails, raises SIGBUS. This
/// makes it end the process with a message that names the file, and with status 1.
void report_lost_mappings();

/// A file that appears under its name, whole, on `commit`. Until then it is a .part file beside
/// that name, which the destructor removes.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void append(std::span<const std::byte> bytes);
  uint64_t size() const { return size_; }
  void commit();
  /// Does not wait for the disk. The file outlasts the process, but a power cut may damage it.
  void commit_lazily();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

/// Reads to the end. The path may also name a pipe.
std::string read_file(const std::filesystem::path& path);

/// Writes through an AtomicFile.
void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace lode
