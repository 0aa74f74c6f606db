// Attention and its indexer, between their projections (AttentionWeights, IndexerWeights).
#pragma once

#include "gpu/kernels/pages.hpp"
#include "ops/shape.hpp"

namespace lode::gpu {

/// What the kernels of one attention layer share.
struct AttentionLayer {
  static constexpr int kIndexHead = 128;  // di

  AttentionShape shape;
  IndexerShape indexer;  // all 0 in a layer without one
  int block_bits;        // log2 R
  KvType type;
  const Row* rows;
  const int* pages;  // [slots, slot_pages]
  int slot_pages;

  CellLayout layout;
  PageMap cells;
  PageMap block_keys;  // [kPageSize / R, di], binary16
  float* raw_keys;     // [slots, kHistory, di]: the indexer's keys before they are pooled

  const float* projected;  // [rows, stride]: query, key, value, the indexer's query and key
  int stride;
  uint16_t* queries;        // [rows, Hq, d], in the order of `query_place`
  uint16_t* index_queries;  // [rows, Hi, di]

  /// From this position on, a row gathers the keys that it has selected. Before it, the row shares
  /// all keys with its neighbours, and masks those that it has not.
  int gather_from;
  /// [rows, selection_words]: J as the first cells of its blocks, by rising position, or as a bit
  /// for each position. A cell is a page's number times kPageSize, plus a place in that page.
  uint32_t* selections;
  int selection_words;

  LODE_SHARED int query_width() const {
    return shape.query_heads * shape.head_size * (shape.gated ? 2 : 1);
  }
  LODE_SHARED int key_width() const { return shape.kv_heads * shape.head_size; }
  LODE_SHARED int group() const { return shape.query_heads / shape.kv_heads; }
  LODE_SHARED int budget_blocks() const { return indexer.budget >> block_bits; }
  /// The whole blocks up to and with `position`.
  LODE_SHARED int blocks_to(int position) const { return (position + 1) >> block_bits; }
  /// Whether the row at `position` has more blocks than it may attend to.
  LODE_SHARED bool selects(int position) const {
    return indexer.heads != 0 && blocks_to(position) > budget_blocks();
  }
  LODE_SHARED bool gathers(int position) const { return position >= gather_from; }
  /// The keys that a row goes through.
  LODE_SHARED int keys_of(int position) const {
    return gathers(position) ? indexer.budget + ((position + 1) & (indexer.block_size - 1))
                             : position + 1;
  }
  LODE_SHARED int page(int slot, int position) const {
    return pages[slot * slot_pages + static_cast<unsigned>(position) / kPageSize];
  }
  LODE_SHARED uint16_t* block_key(int slot, int block) const {
    const int position = block << block_bits;
    return reinterpret_cast<uint16_t*>(block_keys.at(page(slot, position))) +
           (position % kPageSize >> block_bits) * kIndexHead;
  }
};

/// Where a query's value is stored, so that 16 bytes are what a lane needs of each 32 values.
LODE_SHARED int query_place(int index) {
  return (index & ~30) | (index & 6) << 2 | (index & 24) >> 2;
}

/// Norms and turns the heads, and stores them. Block (x, row) has a warp for each head.
struct PrepareHeads {
  static constexpr int kWarps = 4;
  static constexpr int kMaxHead = 256;

  struct Shared {
    uint32_t heads[kWarps][kMaxHead];
    Floats2 turns[kWarps][kMaxHead / 2];  // a cosine and a sine for each pair
  };

  Stage stage;
  AttentionLayer layer;
  int first_head;           // 0, or Hq to leave out the queries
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

/// Copies the spans' cells that lie in RAM to the card. Block (x, y, span) takes a share of page y.
struct FetchCells {
  static constexpr int kThreads = 256;
  static constexpr int kAtOnce = 4;  // chunks for each thread

  Stage stage;
  AttentionLayer layer;
  const SpanEntry* spans;
  PageMap to;
};

/// Scores the blocks for the rows from `first_row` up to `end_row`. Block (x, y, span) has the y-th
/// kRows of the span's among them, and takes tiles of kBlocks in turn with the others along x.
struct ScoreBlocks {
  static constexpr int kWarps = 4;
  static constexpr int kRows = 32;
  static constexpr int kBlocks = kWarps * 2 * kTileRows;

  /// Of a row's queries in shared memory. Two neighbouring rows reach different banks.
  LODE_SHARED static int pitch(int heads) { return (2 * AttentionLayer::kIndexHead * heads) + 64; }

  Stage stage;
  AttentionLayer layer;
  const SpanEntry* spans;  // or null, if each is one row
  int first_row, end_row;
  float* scores;  // [end_row - first_row, stride]
  int stride;     // a multiple of 8
};

/// Fills `selections` from those scores. A block takes a row.
struct SelectBlocks : ScoreBlocks {
  static constexpr int kThreads = 512;
  static constexpr int kDigitBits = 11;

  /// The slot's page table follows it, and then a bit for each block.
  struct Shared {
    alignas(16) uint32_t bins[1 << kDigitBits];
    uint32_t partials[kLanes];
    uint32_t digit, wanted, count;  // of the bin that holds the cut
  };
};

/// Keys and values in shared memory, as binary16.
template <int HeadSize, int Keys>
struct KvTile {
  /// Chunk c of key k lies at c ^ (k % 8), which puts eight keys in eight sets of banks. Padding
  /// would do that too, but copies that straddle lines of shared memory read their source twice.
  struct Heads {
    Words4 chunks[Keys][HeadSize / 8];

    /// Chunk `own + step`, where those two have no bit in common.
    LODE_SHARED Words4* at(int key, int own, int step = 0) {
      return chunks[key] + (step & ~7) + (own ^ (key & 7) ^ (step & 7));
    }
  };

  Heads keys, values;
  // A score is `factor · dot + lift`. The lift is the value's exponent, which the shrink undoes.
  alignas(16) float factors[Keys], lifts[Keys], shrinks[Keys];
};

/// A query's result in shared memory.
template <int HeadSize>
using HeadResult = float[HeadSize + 8];

/// The softmax goes through a row's keys so many at a time.
inline constexpr int kStepKeys = 32;

/// The queries of a span are numbered by row, and then by head among those of one KV head.
struct Attend {
  Stage stage;
  AttentionLayer layer;
  /// With these, the rows that do not gather share their keys. Without, each row is a span.
  const SpanEntry* spans;
  Input out;
};

/// Block (x, span, KV head) has 16 queries for each warp.
struct AttendWide : Attend {
  static constexpr int kWarps = 8;
  static constexpr int kQueries = kWarps * kTileRows;

  template <int HeadSize>
  union Shared {
    KvTile<HeadSize, kStepKeys> tiles[2];
    HeadResult<HeadSize> results[kWarps * 8];
  };
};
struct AttendWide64 : AttendWide {};
struct AttendWide128 : AttendWide {};
struct AttendWide256 : AttendWide {};

/// In decoding, a row's tiles of keys are dealt out to parts, whose softmax sums are joined later.
struct AttentionParts {
  static constexpr int kTileKeys = 2 * kStepKeys;
  static constexpr int kMost = 96;

  float* outputs;  // [rows, Hq, kMost, d]: Σ 2^(z - top) v
  Floats2* sums;   // [rows, Hq, kMost]: top, and Σ 2^(z - top)

  LODE_SHARED static int count(int keys) {
    return keys < kMost * kTileKeys ? ceil_div(keys, kTileKeys) : kMost;
  }
};

/// The warps of block (x, span, KV head) share 16 queries. It gives the same bytes as AttendWide,
/// and of single rows takes only those that gather.
struct AttendNarrow : Attend {
  static constexpr int kWarps = 4;

  template <int HeadSize>
  struct Shared {
    union {
      KvTile<HeadSize, AttentionParts::kTileKeys> tile;
      HeadResult<HeadSize> results[kTileRows];
    };
    Floats4 scores[AttentionParts::kTileKeys / 8][kLanes];
  };
};
struct AttendNarrow64 : AttendNarrow {};
struct AttendNarrow128 : AttendNarrow {};
struct AttendNarrow256 : AttendNarrow {};

/// The same for decoding, where a block takes one part.
struct AttendParts : AttendNarrow {
  AttentionParts parts;
  int part_blocks;  // along x, for each 16 queries
};
struct AttendParts64 : AttendParts {};
struct AttendParts128 : AttendParts {};
struct AttendParts256 : AttendParts {};

/// Joins the parts. Block (h, row) has kTeams teams, which share the parts. A team has a thread for
/// every four values of the head.
struct MergeParts {
  static constexpr int kTeams = 8;

  Stage stage;
  AttentionLayer layer;
  AttentionParts parts;
  Input out;
};

}  // namespace lode::gpu
