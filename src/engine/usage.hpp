// What an engine holds, for those who watch it.
#pragma once

#include <cstddef>
#include <vector>

#include "memory/expert_traffic.hpp"

namespace lode {

/// A checkpoint that no longer one continues.
struct CachedConversation {
  int tokens = 0;
  bool in_ram = false;
  bool on_disk = false;
};

struct CacheUsage {
  size_t ram_bytes = 0;
  size_t ram_limit = 0;
  std::vector<CachedConversation> conversations;  // the one used last comes first
};

struct Usage {
  // As planned. All are 0 while the model is unloaded.
  size_t weight_bytes = 0;  // on the device
  size_t working_bytes = 0;
  size_t expert_vram_bytes = 0;  // the part of `weight_bytes` that caches offloaded experts
  size_t expert_ram_bytes = 0;
  ExpertTraffic experts;  // since the model was loaded
  CacheUsage cache;
};

}  // namespace lode
