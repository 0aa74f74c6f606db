#include "base/memory.hpp"

#include <windows.h>
// psapi.h needs windows.h before it.
#include <psapi.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/os.hpp"
#include "base/system.hpp"

namespace lode {
namespace {

MEMORYSTATUSEX memory_status() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  if (!GlobalMemoryStatusEx(&status)) {
    fail("cannot tell how much RAM is free: {}", os::last_error().message());
  }
  return status;
}

}  // namespace

// Large pages would take a privilege that users lack, and all of their RAM at once.
std::byte* os::allocate_pages(size_t bytes, Pages::Size /*size*/) {
  return static_cast<std::byte*>(
      VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void os::free_pages(std::span<std::byte> pages) { VirtualFree(pages.data(), 0, MEM_RELEASE); }

bool os::is_cached(const std::byte* mapped) {
  PSAPI_WORKING_SET_EX_INFORMATION page{};
  page.VirtualAddress = const_cast<std::byte*>(mapped);
  return QueryWorkingSetEx(GetCurrentProcess(), &page, sizeof page) && page.VirtualAttributes.Valid;
}

// Windows grants no more than RAM and the page file could back, even if it is never written.
size_t free_ram_bytes(const std::filesystem::path& /*root*/) {
  const MEMORYSTATUSEX status = memory_status();
  return std::min(status.ullAvailPhys, status.ullAvailPageFile);
}

size_t peak_resident_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return counters.PeakWorkingSetSize;
}

// It is the card's driver that locks, and Windows lets it have half.
std::optional<uint64_t> locked_memory_limit() { return memory_status().ullTotalPhys / 2; }

}  // namespace lode
