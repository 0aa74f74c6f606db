// Where the CPU backend's state lies.
#include "cpu/backend.hpp"

namespace lode::cpu {

void KvCache::add_to(StateMap& map) const {
  map.pages.add(pages_.data(), host::product(shape_.layers, shape_.kv_heads,
                                             KvPage::bytes(shape_.head_size, type_)));
}

StateMap CpuBackend::state_map() {
  StateMap map = shared_state(
      fmt::format("CPU 1, {} in tiles of {}", kv_format(kv_cache_.type(), "16-bit"), kKeyTile));
  kv_cache_.add_to(map);
  return map;
}

}  // namespace lode::cpu
