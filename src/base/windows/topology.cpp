#include "base/topology.hpp"

#include <windows.h>

#include <algorithm>
#include <thread>
#include <vector>

namespace lode {
namespace {

/// The mask is of one group of 64 hardware threads, so it counts only where the user narrowed it.
KAFFINITY allowed_threads() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  const bool narrowed = GetProcessAffinityMask(GetCurrentProcess(), &own, &all) && own != all;
  return narrowed ? own : ~KAFFINITY{0};
}

}  // namespace

int physical_cores() {
  using Core = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  const auto core_at = [&](size_t at) { return reinterpret_cast<Core*>(records.data() + at); };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, core_at(0), &size)) {
    return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  }
  const KAFFINITY allowed = allowed_threads();
  int cores = 0;
  for (size_t at = 0; at < size; at += core_at(at)->Size) {
    if ((core_at(at)->Processor.GroupMask[0].Mask & allowed) != 0) ++cores;
  }
  return std::max(1, cores);
}

}  // namespace lode
