#include "base/file_cache.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace lode {

bool is_cached(const std::byte* mapped) {
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::byte* const start = mapped - reinterpret_cast<uintptr_t>(mapped) % page;
  unsigned char state = 0;
  return mincore(const_cast<std::byte*>(start), 1, &state) == 0 && (state & 1) != 0;
}

}  // namespace lode
