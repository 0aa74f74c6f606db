// Everything but weights that a backend keeps on the card.
#pragma once

#include <vector>

#include "gpu/arena.hpp"
#include "gpu/kernels/delta_net.hpp"
#include "gpu/kernels/hand_over.hpp"
#include "gpu/kernels/sampling.hpp"
#include "gpu/kv_pages.hpp"
#include "ops/shape.hpp"

namespace lode::gpu {

/// What Ops keeps for each row between operations.
struct RowValues {
  Row* rows;
  float* residual;
  Input x;
};

/// Where the parts of a Batch lie, in host memory and again on the card.
struct BatchTables {
  /// A span's places begin this far before its rows, for the indexer's open block, and go on this
  /// far after them, for its drafts.
  static constexpr int kMargin = kHistory / 2;
  static_assert(kMargin >= kMaxWindow);

  BatchTables(Arena& arena, int row_count, int span_count, size_t ngram_bytes)
      : rows(arena.take<Row>(row_count)),
        spans(arena.take<SpanEntry>(span_count)),
        places(arena.take<Ints4>(row_count + 2 * kMargin * span_count)),
        adjustments(arena.take<AdjustmentList>(row_count)),
        ngram_rows(arena.take<std::byte>(ngram_bytes)) {}

  /// The most that they can take.
  static size_t bytes(const Shape& shape, const Capacity& capacity);

  Row* rows;
  SpanEntry* spans;
  Ints4* places;  // the Place of each position
  AdjustmentList* adjustments;
  std::byte* ngram_rows;
};

/// The values of a pass of up to `rows` rows.
struct Workspace {
  Workspace(Arena& arena, const Shape& shape, const Capacity& capacity, int rows);

  uint8_t* tables;
  RowValues all;
  float* gains;
  float* branch;
  Choice* choices;
  uint8_t* scratch;  // for one operation at a time
};

/// With offloading its own Workspace serves only decoding. A prompt's is borrowed from the slots.
struct Memory : Workspace {
  static constexpr int kMostStamps = 1 << 14;

  Memory(Arena& arena, const Shape& shape, const Capacity& capacity);

  void work_in(const Workspace& workspace) { Workspace::operator=(workspace); }

  // The state of the sequences.
  int slot_pages;
  int* pages;  // [slots, slot_pages]
  KvPages kv;
  std::vector<float*> raw_keys;  // of AttentionLayer
  std::vector<DeltaState*> delta_net;
  float* ngram_history;

  // The end of a pass.
  RowValues last;    // one row for each span
  int sampled_rows;  // the most
  float* logits;
  float* adjusted;
  Slice* slices;

  float* frequencies;  // of rope
  uint64_t* stamps;

  Inbox* inbox;           // of the passes, and after it one for what is pulled beside them
  uint8_t* expert_slots;  // Capacity::lent_bytes must follow them
};

}  // namespace lode::gpu
