#include "gpu/state_map.hpp"

#include <algorithm>
#include <cstring>

namespace lode::gpu {
namespace {

/// An array on the card that has `count` values for each item.
template <class T>
Records::Part on_card(Driver& driver, T* array, size_t count) {
  const size_t bytes = sizeof(T) * count;
  return {
      bytes,
      [=, &driver](int item, std::byte* to) { driver.download(to, array + item * count, bytes); },
      [=, &driver](int item, const std::byte* from) {
        driver.upload(array + item * count, from, bytes);
        driver.synchronise();
      }};
}

/// The host's note of a slot's last window, which says which of the card's pending rows are final.
/// A model without such rows may resume at any position.
Records::Part window_note(BatchWriter& writer, bool has_pending_rows) {
  return {sizeof(int),
          [=, &writer](int slot, std::byte* to) {
            const int start = has_pending_rows ? writer.window_start(slot) : -1;
            std::memcpy(to, &start, sizeof start);
          },
          [&writer](int slot, const std::byte* from) {
            std::memcpy(&writer.window_start(slot), from, sizeof(int));
          }};
}

}  // namespace

StateMap map_state(Driver& driver, const Shape& shape, const Memory& memory, BatchWriter& writer) {
  StateMap map;
  map.format = "GPU 1, binary16 KV";
  map.slots.add(window_note(writer, shape.delta_net.layers != 0));
  for (DeltaState* states : memory.delta_net) {
    map.slots.add(on_card(driver, states, shape.delta_net.value_heads));
  }
  if (shape.ngram.heads != 0) {
    map.slots.add(on_card(driver, memory.ngram_history, kHistory * shape.residual_width()));
  }

  const int entries = shape.attention.kv_heads * kPageSize;
  const int blocks = kPageSize / std::max(shape.indexer.block_size, 1);
  for (const AttentionCache& cache : memory.attention) {
    map.slots.add(on_card(driver, cache.raw_keys, kHistory * shape.indexer.head_size));
    map.pages.add(on_card(driver, cache.keys, entries * shape.attention.head_size));
    map.pages.add(on_card(driver, cache.values, entries * shape.attention.head_size));
    map.pages.add(on_card(driver, cache.value_exponents, entries));
    map.pages.add(on_card(driver, cache.block_keys, blocks * shape.indexer.head_size));
  }
  return map;
}

}  // namespace lode::gpu
