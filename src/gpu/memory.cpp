#include "gpu/memory.hpp"

#include <algorithm>

#include "gpu/operations.hpp"

namespace lode::gpu {
namespace {

size_t scratch_bytes(const Shape& shape, const Capacity& capacity) {
  size_t most = 0;
  for (const Path path : {Path::kPrompt, Path::kDecode}) {
    const int rows = path == Path::kPrompt ? capacity.rows : capacity.slots * kMaxWindow;
    for (const auto bytes : {read_scratch, delta_net_scratch, attention_scratch,
                             feed_forward_scratch, experts_scratch, ngram_scratch, join_scratch}) {
      most = std::max(most, bytes({shape, path, rows, capacity.context}));
    }
  }
  return most;
}

RowValues take_values(Arena& arena, const Shape& shape, int rows) {
  return {nullptr, arena.take<float>(rows, shape.residual_width()),
          arena.take_input(rows, shape.width)};
}

}  // namespace

size_t BatchTables::bytes(const Shape& shape, const Capacity& capacity) {
  const size_t ngram_row = shape.ngram.heads != 0 ? sizeof(float) * shape.width : 0;
  return measure<BatchTables>(capacity.rows, capacity.slots, ngram_row * capacity.rows);
}

Workspace::Workspace(Arena& arena, const Shape& shape, const Capacity& capacity, int rows) {
  Capacity own = capacity;
  own.rows = rows = std::max(rows, capacity.slots * kMaxWindow);
  tables = arena.take<uint8_t>(BatchTables::bytes(shape, own));
  all = take_values(arena, shape, rows);
  gains = arena.take<float>(rows, kMaxStreams);
  branch = arena.take<float>(rows, shape.width);
  choices = arena.take<Choice>(rows, shape.experts.used + 1);
  scratch = arena.take<uint8_t>(scratch_bytes(shape, own));
}

Memory::Memory(Arena& arena, const Shape& shape, const Capacity& capacity)
    : Workspace(arena, shape, capacity, capacity.expert_bytes == 0 ? capacity.rows : 0),
      slot_pages(ceil_div(capacity.context + 2 * kMaxWindow, kPageSize)),
      pages(arena.take<int>(capacity.slots, slot_pages)),
      kv(shape, capacity),
      ngram_history(arena.take<float>(shape.ngram.heads != 0 ? capacity.slots : 0, kHistory,
                                      shape.residual_width())),
      last(take_values(arena, shape, capacity.slots)),
      sampled_rows(std::min(capacity.logit_rows, capacity.slots * kMaxWindow)),
      logits(arena.take<float>(capacity.logit_rows, shape.vocabulary)),
      adjusted(arena.take<float>(sampled_rows, shape.vocabulary)),
      slices(arena.take<Slice>(sampled_rows, ceil_div(shape.vocabulary, Slice::kTokens))),
      frequencies(arena.take<float>(shape.attention.rope_size / 2)),
      stamps(arena.take<uint64_t>(kMostStamps)),
      inbox(arena.take<Inbox>(2)),
      expert_slots(arena.take<uint8_t>(capacity.expert_bytes)) {
  const size_t page_bytes = kv.card_bytes(capacity.pages);
  kv.end_at(arena.take<uint8_t>(page_bytes) + page_bytes);
  last.rows = arena.take<Row>(capacity.slots);
  for (int i = 0; i < shape.attention.layers; ++i)
    raw_keys.push_back(arena.take<float>(capacity.slots, kHistory, shape.indexer.head_size));
  for (int i = 0; i < shape.delta_net.layers; ++i) {
    delta_net.push_back(arena.take<DeltaState>(capacity.slots, shape.delta_net.value_heads));
  }
}

}  // namespace lode::gpu
