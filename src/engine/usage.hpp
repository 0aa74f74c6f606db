// What an engine holds, for those who watch it.
#pragma once

#include <cstddef>
#include <vector>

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
  // On the device, as planned. Both are 0 while the model is unloaded.
  size_t weight_bytes = 0;
  size_t working_bytes = 0;
  CacheUsage cache;
};

}  // namespace lode
