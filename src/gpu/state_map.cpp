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

/// So many `bytes` of each page, from `offset`. With `has_far`, those of far pages are in RAM.
Records::Part in_pages(Driver& driver, const PageMap& pages, bool has_far, int offset,
                       size_t bytes) {
  const auto in_ram = [=](int page) { return has_far && page >= pages.split; };
  return {bytes,
          [=, &driver](int page, std::byte* to) {
            if (!in_ram(page)) return driver.download(to, pages.at(page) + offset, bytes);
            std::memcpy(to, pages.at(page) + offset, bytes);
          },
          [=, &driver](int page, const std::byte* from) {
            if (in_ram(page)) {
              std::memcpy(pages.at(page) + offset, from, bytes);
              return;
            }
            driver.upload(pages.at(page) + offset, from, bytes);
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
  map.format = "GPU 1, " + kv_format(memory.kv.type(), "binary16");
  map.slots.add(window_note(writer, shape.delta_net.layers != 0));
  for (DeltaState* states : memory.delta_net) {
    map.slots.add(on_card(driver, states, shape.delta_net.value_heads));
  }
  if (shape.ngram.heads != 0) {
    map.slots.add(on_card(driver, memory.ngram_history, kHistory * shape.residual_width()));
  }

  const CellLayout& layout = memory.kv.layout();
  const int bounds[] = {0, layout.values, layout.exponents, layout.key_scales, layout.bytes};
  for (int layer = 0; layer < shape.attention.layers; ++layer) {
    map.slots.add(on_card(driver, memory.raw_keys[layer], kHistory * shape.indexer.head_size));
    for (size_t i = 0; i + 1 < std::size(bounds); ++i) {
      map.pages.add(in_pages(driver, memory.kv.cells(layer), memory.kv.is_split(layer), bounds[i],
                             bounds[i + 1] - bounds[i]));
    }
    map.pages.add(
        in_pages(driver, memory.kv.block_keys(layer), false, 0, memory.kv.block_key_bytes()));
  }
  return map;
}

}  // namespace lode::gpu
