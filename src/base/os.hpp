// The calls on which the rest of this folder is built. linux/ and windows/ each implement them, and
// also those functions of the other headers for which the systems share no logic.
//
// None of these throws. One that fails returns false, null or a negative number, and leaves its
// reason in last_error().
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>

#include "base/memory.hpp"

namespace lode::os {

std::error_code last_error();
bool means_full_disk(const std::error_code& error);
int process_id();

// Files, by the numbers that a Descriptor holds.

enum class Access : uint8_t {
  kStream,  // for read_next
  kRead,    // never waits for the writer of a pipe
  kCreate,  // to write it from empty
  kUpdate,  // to read and write; creates a missing file, may leave holes, and follows no link
};

int open_file(const std::filesystem::path& path, Access access);
/// The same file, whatever its name is by now, for reads that pass the system's cache by.
int reopen_direct(int file);
void close_file(int file);

/// Negative for a folder, a pipe or a device.
int64_t regular_size(int file);

// These return how many bytes have moved, which may be fewer than asked, and is 0 at the end.
int64_t read_next(int file, std::span<std::byte> out);
int64_t read_at(int file, uint64_t offset, std::span<std::byte> out);
int64_t write_at(int file, uint64_t offset, std::span<const std::byte> bytes);

bool resize(int file, uint64_t size);
bool sync(int file);
/// Renames `from`, which may be open, over `to`.
bool replace(const std::filesystem::path& from, const std::filesystem::path& to);
/// Shuts other users out of a file, or out of a folder and of what is then created in it.
bool restrict_to_owner(const std::filesystem::path& path);

/// What holds the lock, until it is closed. Negative with `busy` set if another process has it.
int lock_folder(const std::filesystem::path& folder, bool& busy);

// Hints, which a system may ignore.
void expect_random_reads(int file);
void write_back(int file, uint64_t offset, uint64_t count);
void prefetch(std::span<const std::byte> mapped);
void release(std::span<const std::byte> mapped);

// Memory.

const std::byte* map_file(int file, size_t size);
void unmap_file(std::span<const std::byte> mapped);
bool is_cached(const std::byte* mapped);
/// Has `handler` called when a mapped page cannot be read. If it returns, the process crashes.
void on_lost_page(void (*handler)(const std::byte* address));

std::byte* allocate_pages(size_t bytes, Pages::Size size);
void free_pages(std::span<std::byte> pages);

// Libraries and programs.

void* load_library(const std::string& name);
void* find_symbol(void* library, const char* symbol);
/// The standard output of a shell command that has no other stream. Close it with pclose.
std::FILE* start_command(const char* command);

// The terminal.

bool is_terminal(std::FILE* stream);

/// Ctrl-C sets this, for as long as it is caught.
inline std::atomic<bool> interrupted = false;
void catch_interruptions(bool on);

class Keyboard {
 public:
  virtual ~Keyboard() = default;

  /// Ends in "\n". Empty at the end of the input, or after Ctrl-C.
  virtual std::optional<std::string> read_line(const char* prompt) = 0;
};

std::unique_ptr<Keyboard> open_keyboard();
bool more_is_typed();

}  // namespace lode::os
