#include "base/topology.hpp"

#include <windows.h>

#include <algorithm>
#include <thread>
#include <utility>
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

/// Each core that the process may use, as the set of its hardware threads.
std::vector<GROUP_AFFINITY> allowed_cores() {
  using Core = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  const auto core_at = [&](size_t at) { return reinterpret_cast<Core*>(records.data() + at); };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, core_at(0), &size)) return {};
  const KAFFINITY allowed = allowed_threads();
  std::vector<GROUP_AFFINITY> cores;
  for (size_t at = 0; at < size; at += core_at(at)->Size) {
    GROUP_AFFINITY core = core_at(at)->Processor.GroupMask[0];
    core.Mask &= allowed;
    if (core.Mask != 0) cores.push_back(core);
  }
  return cores;
}

}  // namespace

int physical_cores() {
  const size_t allowed = allowed_cores().size();
  return std::max(1, static_cast<int>(allowed > 0 ? allowed : std::thread::hardware_concurrency()));
}

void take_seat(int seat, int seats) {
  const std::vector<GROUP_AFFINITY> cores = allowed_cores();
  if (std::cmp_less(cores.size(), seats)) return;
  GROUP_AFFINITY own = cores[seat];
  for (size_t core = seat; core < cores.size(); core += seats) {
    if (cores[core].Group == own.Group) own.Mask |= cores[core].Mask;
  }
  SetThreadGroupAffinity(GetCurrentThread(), &own, nullptr);
}

}  // namespace lode
