#include "gpu/kv_pages.hpp"

#include <algorithm>

namespace lode::gpu {

KvPages::KvPages(const Shape& shape, const Capacity& capacity)
    : type_(capacity.kv),
      layers_(shape.attention.layers),
      near_pages_(capacity.pages - (layers_ > 1 ? capacity.far_pages : 0)),
      far_pages_(capacity.pages - near_pages_),
      block_key_bytes_(sizeof(uint16_t) * shape.indexer.head_size * kPageSize /
                       std::max(shape.indexer.block_size, 1)) {
  const int entries = shape.attention.kv_heads * kPageSize;
  const int scale_bytes = entries * static_cast<int>(sizeof(float));
  const auto head_bytes = [&](int bits) { return shape.attention.head_size * bits / 8; };
  layout_.values = entries * head_bytes(capacity.kv.key_bits);
  layout_.exponents = layout_.values + entries * head_bytes(capacity.kv.value_bits);
  layout_.key_scales = layout_.exponents + scale_bytes;
  layout_.bytes = layout_.key_scales + (capacity.kv.has_codes() ? scale_bytes : 0);
}

size_t KvPages::card_bytes(int pages, Path path) const {
  const int far_pages = far_among(pages);
  return (pages - far_pages) * near_page_bytes() +
         far_pages * (far_page_bytes() + (path == Path::kPrompt ? cell_bytes() : 0));
}

PageMap KvPages::on_card(size_t offset) const {
  const uintptr_t first_far = end_ - near_pages_ * near_page_bytes() - far_page_bytes();
  return {near_pages_,
          {end_ - near_page_bytes() + offset, first_far + offset},
          {-static_cast<int64_t>(near_page_bytes()), -static_cast<int64_t>(far_page_bytes())}};
}

/// A page has its block keys, and then its cells from the last layer to the first.
PageMap KvPages::cells_with(int layer, uintptr_t first_far, size_t far_stride) const {
  PageMap map = on_card(near_page_bytes() - (layer + 1) * cell_bytes());
  if (is_split(layer)) {
    map.bases[1] = first_far;
    map.strides[1] = static_cast<int64_t>(far_stride);
  }
  return map;
}

PageMap KvPages::cells(int layer) const {
  return cells_with(layer, ram_ + layer * cell_bytes(), ram_page_bytes());
}

PageMap KvPages::fetched_cells(int layer) const {
  return cells_with(layer, end_ - used_bytes(Path::kPrompt), cell_bytes());
}

}  // namespace lode::gpu
