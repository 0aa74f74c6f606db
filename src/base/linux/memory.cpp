#include "base/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

#include "base/error.hpp"
#include "base/os.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

/// The number that a file of the kernel's holds. Empty if it is missing, or says "max".
std::optional<size_t> number_in(const fs::path& path) {
  size_t value = 0;
  if (std::ifstream(path) >> value) return value;
  return std::nullopt;
}

/// The same for a file whose lines are a name and a number.
std::optional<size_t> number_in(const fs::path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line, word; std::getline(file, line);) {
    size_t value = 0;
    if (std::istringstream(line) >> word >> value && word == name) return value;
  }
  return std::nullopt;
}

/// What one version of control groups calls things.
struct GroupFiles {
  std::string_view controller, mount, limit, usage, active_cache, inactive_cache;
};

constexpr GroupFiles kGroupVersions[] = {
    {"::/", "sys/fs/cgroup", "memory.max", "memory.current", "active_file", "inactive_file"},
    {":memory:/", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file", "total_inactive_file"},
};

/// Cached files count as usage, but give way when the memory is needed.
size_t room_in_group(const fs::path& group, const GroupFiles& files) {
  const auto limit = number_in(group / files.limit);
  if (!limit) return SIZE_MAX;
  const size_t cache = number_in(group / "memory.stat", files.active_cache).value_or(0) +
                       number_in(group / "memory.stat", files.inactive_cache).value_or(0);
  const size_t usage = std::max(number_in(group / files.usage).value_or(0), cache) - cache;
  return *limit - std::min(*limit, usage);
}

}  // namespace

std::byte* os::allocate_pages(size_t bytes, Pages::Size size) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes, size == Pages::Size::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return static_cast<std::byte*>(start);
}

void os::free_pages(std::span<std::byte> pages) { munmap(pages.data(), pages.size()); }

size_t free_ram_bytes(const fs::path& root) {
  const auto available_kib = number_in(root / "proc/meminfo", "MemAvailable:");
  if (!available_kib) fail("cannot tell how much RAM is free: expected /proc to be mounted");
  size_t room = *available_kib * 1024;

  // The limit of every group from the top down to the process's own applies.
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    for (const GroupFiles& files : kGroupVersions) {
      const size_t at = line.find(files.controller);
      if (at == std::string::npos) continue;
      fs::path group = root / files.mount;
      room = std::min(room, room_in_group(group, files));
      for (const fs::path& part : fs::path(line.substr(at + files.controller.size()))) {
        room = std::min(room, room_in_group(group /= part, files));
      }
    }
  }
  return room;
}

size_t peak_resident_bytes() { return number_in("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

}  // namespace lode
