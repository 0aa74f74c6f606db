// Attention and its indexer, between their projections (AttentionWeights, IndexerWeights).
#pragma once

#include "gpu/kernels/common.hpp"
#include "ops/shape.hpp"

namespace lode::gpu {

/// What the kernels of one attention layer share. Keys and values are binary16.
struct AttentionLayer {
  static constexpr int kIndexHead = 128;  // di

  AttentionShape shape;
  IndexerShape indexer;  // all 0 in a layer without one
  const Row* rows;
  const int* pages;  // [slots, slot_pages]
  int slot_pages;

  uint16_t* keys;    // [pages, Hkv, kPageSize, d]
  uint16_t* values;  // the same
  /// [pages, Hkv, kPageSize]. A value head too large for binary16 is stored divided by 2 to this.
  float* value_exponents;
  uint16_t* block_keys;  // [pages, kPageSize / R, di]
  float* raw_keys;       // [slots, kHistory, di]: the indexer's keys before they are pooled

  const float* projected;  // [rows, stride]: query, key, value, the indexer's query and key
  int stride;
  uint16_t* queries;        // [rows, Hq, d]
  uint16_t* index_queries;  // [rows, Hi, di]
  int* chosen;              // [rows, B / R]: the blocks of J, rising, as page · kPageSize + offset

  LODE_SHARED int query_width() const {
    return shape.query_heads * shape.head_size * (shape.gated ? 2 : 1);
  }
  LODE_SHARED int key_width() const { return shape.kv_heads * shape.head_size; }
  LODE_SHARED int budget_blocks() const { return indexer.budget / indexer.block_size; }
  /// Whether the row at `position` has more blocks than it may attend to.
  LODE_SHARED bool selects(int position) const {
    return indexer.heads != 0 && position + 1 >= indexer.budget + indexer.block_size;
  }
  /// The size of J.
  LODE_SHARED int attended(int position) const {
    return selects(position) ? indexer.budget + (position + 1) % indexer.block_size : position + 1;
  }
  /// page · kPageSize + offset.
  LODE_SHARED int cell(int slot, int position) const {
    return pages[slot * slot_pages + position / kPageSize] * kPageSize + position % kPageSize;
  }
  /// The index of a KV head's entry for a cell.
  LODE_SHARED int64_t entry(int at, int kv_head) const {
    return (static_cast<int64_t>(at / kPageSize) * shape.kv_heads + kv_head) * kPageSize +
           at % kPageSize;
  }
};

/// Norms and turns the heads, and stores them. Block (x, row) has a warp for each head.
struct PrepareHeads {
  static constexpr int kWarps = 4;
  static constexpr int kMaxHead = 256;

  Stage stage;
  AttentionLayer layer;
  const float* query_norm;  // may be null, as may the next
  const float* key_norm;
  const float* index_query_norm;
  const float* index_key_norm;
  const float* frequencies;  // [r / 2]
  const Ints4* places;       // BatchTables::places
  PlaceShape axes;
  float epsilon;
  bool remembers;  // stores `raw_keys`, which is safe only for spans shorter than their ring
};

/// Scores the blocks of rows first_row … first_row + y. The warps of a row take tiles in turn.
struct ScoreBlocks {
  static constexpr int kWarps = 4;

  Stage stage;
  AttentionLayer layer;
  int first_row;
  float* scores;  // [y, stride]
  int stride;
};

/// Fills `chosen` from those scores. A block takes a row.
struct SelectBlocks : ScoreBlocks {
  static constexpr int kThreads = 512;
  static constexpr int kSharedBytes = 4608;
};

/// Softmax sums over parts of J, each of whole tiles. The parts depend only on the row's position.
struct AttentionParts {
  static constexpr int kTileKeys = 64;
  static constexpr int kMost = 96;

  int limit;       // parts of a row
  float* outputs;  // [rows, Hq, limit, d]: Σ 2^(z - max) v
  Floats2* sums;   // [rows, Hq, limit]: max, and Σ 2^(z - max)

  LODE_SHARED int keys_each(int keys) const {
    return ceil_div(ceil_div(keys, kTileKeys), limit) * kTileKeys;
  }
};

/// Block (x, y, row) takes part x for up to 16 query heads of one KV head.
struct Attend {
  static constexpr int kThreads = 128;

  template <int HeadSize>
  struct Shared {
    static constexpr int kPitch = HeadSize + 8;

    alignas(16) uint16_t keys[AttentionParts::kTileKeys][kPitch];
    alignas(16) uint16_t values[AttentionParts::kTileKeys][kPitch];
    alignas(16) float scores[kTileRows][AttentionParts::kTileKeys + 8];
    alignas(16) float shrink[AttentionParts::kTileKeys];  // 2^-exponent of each value
  };

  Stage stage;
  AttentionLayer layer;
  AttentionParts parts;
  Reuse reuse;  // of the keys and values
};
struct Attend64 : Attend {};
struct Attend128 : Attend {};
struct Attend256 : Attend {};

/// Joins the parts and applies the gate. Block (h, row) has four or more teams, which share the
/// parts. A team has a thread for every four values of the head.
struct MergeParts {
  static constexpr int kMaxTeams = 8;

  Stage stage;
  AttentionLayer layer;
  AttentionParts parts;
  Input out;
};

}  // namespace lode::gpu
