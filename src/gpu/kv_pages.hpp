// Where the pages of the KV cache lie.
#pragma once

#include "gpu/kernels/pages.hpp"
#include "ops/shape.hpp"

namespace lode::gpu {

/// On the card, pages are stacked downwards from one address, so those in use take one stretch of
/// memory, and what lies below is free for experts.
///
/// A far page has its cells in RAM, except for the last layer's: that may be a draft layer without
/// an indexer, which reads them all at every step. Its block keys stay on the card too. Prompts
/// copy one layer's far cells at a time to just below the pages in use.
class KvPages {
 public:
  KvPages(const Shape& shape, const Capacity& capacity);

  /// What the first `pages` take of the card during a pass on `path`.
  size_t card_bytes(int pages, Path path = Path::kPrompt) const;
  size_t ram_bytes() const { return far_pages_ * ram_page_bytes(); }

  void end_at(const uint8_t* card) { end_ = reinterpret_cast<uintptr_t>(card); }
  void keep_far_cells_at(const uint8_t* ram) { ram_ = reinterpret_cast<uintptr_t>(ram); }
  /// As Backend::use_pages.
  void use(int pages) { used_ = pages; }
  size_t used_bytes(Path path) const { return card_bytes(used_, path); }

  KvType type() const { return type_; }
  const CellLayout& layout() const { return layout_; }
  size_t block_key_bytes() const { return block_key_bytes_; }  // in one layer
  PageMap block_keys(int layer) const { return on_card(layer * block_key_bytes_); }
  PageMap cells(int layer) const;

  /// Whether `cells` leads to RAM for the far pages.
  bool is_split(int layer) const { return far_pages_ > 0 && layer + 1 < layers_; }
  int used_far_pages() const { return far_among(used_); }
  /// The same as `cells`, with the room for the far pages' copies.
  PageMap fetched_cells(int layer) const;

 private:
  int far_among(int pages) const { return pages > near_pages_ ? pages - near_pages_ : 0; }
  size_t ram_page_bytes() const { return (layers_ - 1) * cell_bytes(); }
  size_t far_page_bytes() const { return layers_ * block_key_bytes_ + cell_bytes(); }
  size_t near_page_bytes() const { return far_page_bytes() + ram_page_bytes(); }
  size_t cell_bytes() const { return layout_.bytes; }
  PageMap on_card(size_t offset) const;
  PageMap cells_with(int layer, uintptr_t first_far, size_t far_stride) const;

  KvType type_;
  int layers_;
  int near_pages_, far_pages_;
  CellLayout layout_{};
  size_t block_key_bytes_;
  int used_ = 0;
  uintptr_t end_ = 0;
  uintptr_t ram_ = 0;
};

}  // namespace lode::gpu
