#include "base/topology.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/portable.hpp"

namespace lode {
namespace {

/// Each core that the process may use, as the set of its hardware threads.
std::vector<cpu_set_t> allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) return {};
  std::vector<cpu_set_t> cores;
  std::map<std::string, size_t> numbers;  // by the list of a core's hardware threads
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    const auto [entry, is_new] = numbers.try_emplace(siblings, cores.size());
    if (is_new) cores.emplace_back();
    CPU_SET(cpu, &cores[entry->second]);
  }
  return cores;
}

/// No limit is spelled "max" or -1, and a missing file leaves 0.
int cores_of_quota(int64_t quota, int64_t period) {
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), INT_MAX));
}

/// The tightest quota on the process's control group or one above it, in either version of cgroups.
int quota_cores() {
  const std::filesystem::path root = "/sys/fs/cgroup";
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(root / "cpu/cpu.cfs_quota_us") >> quota;
  std::ifstream(root / "cpu/cpu.cfs_period_us") >> period;
  int cores = cores_of_quota(quota, period);

  std::filesystem::path group;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) group = line.substr(4);
  }
  for (;; group = group.parent_path()) {
    quota = period = 0;
    std::ifstream(root / group / "cpu.max") >> quota >> period;
    cores = std::min(cores, cores_of_quota(quota, period));
    if (!group.has_relative_path()) return cores;
  }
}

}  // namespace

int physical_cores() {
  const size_t allowed = allowed_cores().size();
  const auto cores = static_cast<int>(allowed > 0 ? allowed : std::thread::hardware_concurrency());
  return std::max(1, std::min(cores, quota_cores()));
}

void take_seat(int seat, int seats) {
  const std::vector<cpu_set_t> cores = allowed_cores();
  if (std::cmp_less(cores.size(), seats)) return;
  cpu_set_t own{};
  for (size_t core = seat; core < cores.size(); core += seats) CPU_OR(&own, &own, &cores[core]);
  sched_setaffinity(0, sizeof own, &own);
}

}  // namespace lode
