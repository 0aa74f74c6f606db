#include "gpu/kernels/head_parts.cuh"
#include "gpu/kernels/ranking.cuh"

namespace lode::gpu {
namespace {

constexpr int kIndexHead = AttentionLayer::kIndexHead;

/// The keys of 32 blocks, which are the rows of two tiles. A lane has a quarter of each of four
/// consecutive blocks, and takes eight consecutive values at a time of keys and queries alike.
class BlockKeys {
 public:
  static constexpr int kCount = 2 * kTileRows;

  /// Blocks from `count` on get scores that mean nothing.
  LODE_DEVICE void read(const AttentionLayer& layer, int slot, int first, int count) {
    const int own = lesser(first + 4 * tile_line(), (count - 1) & ~3);
    const uint16_t* keys = pinned(layer.block_key(slot, own) + 8 * tile_quad());
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int block = i / kSteps;
      const int step = i % kSteps;
      const auto words = load<Words4>(keys + block * kIndexHead + 32 * step);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        tiles_[block / 2][2 * step + j / 2][j % 2 * 2 + block % 2] = words[j];
      }
    }
  }

  /// `queries` are those of row g, and the scores are for rows 2t and 2t + 1. The factor
  /// 1 / sqrt(di) changes no ranking, and is left out.
  LODE_DEVICE void score(const uint16_t* queries, int heads, Floats4 (&scores)[2]) const {
#pragma unroll 2
    for (int head = 0; head < heads; ++head) {
      Floats4 dots[2] = {};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const auto query = load<Words4>(queries + head * kIndexHead + 32 * step + 8 * tile_quad());
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          mma_f16(dots[i % 2], tiles_[i % 2][2 * step + i / 2], query[i & 2], query[(i & 2) + 1]);
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) scores[i % 2][i / 2] += fmaxf(dots[i / 4][i % 4], 0);
    }
  }

 private:
  static constexpr int kSteps = kIndexHead / 32;

  Words4 tiles_[2][2 * kSteps];
};

/// The blocks of a row. Each has a rank of its own: its score, and below that its number inverted.
class Ranks {
 public:
  static constexpr int kBits = 31 + 24;

  LODE_DEVICE Ranks(const float* scores, int count) : scores_(scores), count_(count) {}

  /// Calls `visit(index, ranks)` for this thread's runs of eight. Past the last block they are 0.
  template <class Visit>
  LODE_DEVICE void for_each(Visit&& visit) const {
    constexpr int kStride = 8 * SelectBlocks::kThreads;
    int first = 8 * thread();
    if (first >= count_) return;
    Words4 next[2] = {load<Words4>(scores_ + first), load<Words4>(scores_ + first + 4)};
#pragma unroll 1
    for (; first < count_; first += kStride) {
      uint64_t ranks[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint64_t rank = uint64_t{next[i / 4][i % 4]} << 24 | (~(first + i) & 0xFFFFFF);
        ranks[i] = first + i < count_ ? rank : 0;
      }
      if (first + kStride < count_) {
        next[0] = load<Words4>(scores_ + first + kStride);
        next[1] = load<Words4>(scores_ + first + kStride + 4);
      }
      visit(first / 8, ranks);
    }
  }

  /// A rank that exactly `wanted` blocks reach. Two digits mostly settle it.
  LODE_DEVICE uint64_t cut(uint32_t wanted, SelectBlocks::Shared& shared) const {
    constexpr int kDigitBits = SelectBlocks::kDigitBits;
    constexpr uint32_t kTop = (1 << kDigitBits) - 1;
    static_assert(kBits % kDigitBits == 0 && kTop + 1 == 4 * SelectBlocks::kThreads);
    uint64_t least = 0;
#pragma unroll 1
    for (int shift = kBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
      for_each([&](int, const uint64_t (&ranks)[8]) {
#pragma unroll
        for (const uint64_t rank : ranks) {
          const uint64_t digit = (rank - least) >> shift;
          if (digit <= kTop) atomic_add(&shared.bins[kTop - static_cast<uint32_t>(digit)], 1);
        }
      });
      sync_block();

      const auto own = load<Words4>(shared.bins + 4 * thread());
      store(shared.bins + 4 * thread(), Words4{});
      uint32_t above = sum_before(own[0] + own[1] + own[2] + own[3], shared.partials);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (above < wanted && wanted <= above + own[i]) {
          shared.digit = kTop - 4 * thread() - i;
          shared.wanted = wanted - above;
          shared.count = own[i];
        }
        above += own[i];
      }
      sync_block();
      least += uint64_t{shared.digit} << shift;
      wanted = shared.wanted;
      if (wanted == shared.count) break;
    }
    return least;
  }

 private:
  const float* scores_;  // none is negative
  int count_;
};

/// `chosen` has a bit for each of `count` blocks.
LODE_DEVICE void list_blocks(const uint8_t* chosen, int count, int block_bits, const int* pages,
                             uint32_t (&partials)[kLanes], uint32_t* list) {
  const int bytes = ceil_div(count, 8);
  const int each = ceil_div(bytes, SelectBlocks::kThreads);
  const int end = lesser((thread() + 1) * each, bytes);
  uint32_t own = 0;
#pragma unroll 1
  for (int i = thread() * each; i < end; ++i) own += count_bits(chosen[i]);
  list += sum_before(own, partials);
#pragma unroll 1
  for (int i = thread() * each; i < end; ++i) {
    for (uint32_t bits = chosen[i]; bits != 0; bits &= bits - 1) {
      const uint32_t position = (8 * i + count_bits(~bits & (bits - 1))) << block_bits;
      *list++ = pages[position / kPageSize] * kPageSize + position % kPageSize;
    }
  }
}

LODE_DEVICE void mask_positions(const uint8_t* chosen, int count, int block_bits, uint32_t* mask) {
  const int blocks_each = 32 >> block_bits;
  const uint32_t whole = (1U << (1 << block_bits)) - 1;
  for (int word = thread(); word * blocks_each <= count; word += threads()) {
    uint32_t bits = 0;
    for (int i = 0; i < blocks_each; ++i) {
      const int at = word * blocks_each + i;
      if (at >= count || (chosen[at / 8] >> at % 8 & 1) != 0) bits |= whole << (i << block_bits);
    }
    mask[word] = bits;
  }
}

}  // namespace

LODE_KERNEL(ScoreBlocks, ScoreBlocks::kWarps* kLanes, 4) {
  const AttentionLayer& layer = args.layer;
  const Run run = Run::of(layer, args.spans, block().z);
  const int first_row = greater(run.first_row, args.first_row) + block().y * ScoreBlocks::kRows;
  const int rows =
      lesser(lesser(run.first_row + run.count, args.end_row) - first_row, ScoreBlocks::kRows);
  const int last_position = run.start + first_row - run.first_row + rows - 1;
  const int count = layer.blocks_to(last_position);
  if (rows <= 0 || !layer.selects(last_position) || block().x * ScoreBlocks::kBlocks >= count) {
    return sit_out(args.stage);
  }

  int first = block().x * ScoreBlocks::kBlocks + warp() * BlockKeys::kCount;
  const bool is_settled = first + BlockKeys::kCount <= layer.blocks_to(run.settled - 1);
  BlockKeys keys;
  if (is_settled) keys.read(layer, run.slot, first, count);
  await_inputs(args.stage);

  const int width = layer.indexer.heads * kIndexHead;
  const int pitch = ScoreBlocks::pitch(layer.indexer.heads);
  for (int row = warp(); row < rows; row += ScoreBlocks::kWarps) {
    const uint16_t* queries = element(layer.index_queries, first_row + row, width);
    for (int i = 8 * lane(); i < width; i += 8 * kLanes) {
      copy_async(shared_bytes() + row * pitch + 2 * i, queries + i);
    }
  }
  if (!is_settled) keys.read(layer, run.slot, first, count);
  await_all_copies();
  sync_block();

  while (first < count) {
    const int own = first + 4 * tile_line();
#pragma unroll 1
    for (int base = 0; base < rows; base += kTileInputs) {
      const uint8_t* queries = shared_bytes() + lesser(base + tile_line(), rows - 1) * pitch;
      Floats4 scores[2] = {};
      keys.score(reinterpret_cast<const uint16_t*>(queries), layer.indexer.heads, scores);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int row = base + 2 * tile_quad() + r;
        if (row >= rows || own >= count) continue;
        store(element(args.scores, first_row + row - args.first_row, args.stride, own), scores[r]);
      }
    }
    first += blocks().x * ScoreBlocks::kBlocks;
    if (first < count) keys.read(layer, run.slot, first, count);
  }
}

LODE_KERNEL(SelectBlocks, SelectBlocks::kThreads, 3) {
  auto& shared = shared_as<SelectBlocks::Shared>();
  const AttentionLayer& layer = args.layer;
  auto* pages = reinterpret_cast<int*>(&shared + 1);
  auto* chosen = reinterpret_cast<uint8_t*>(pages + layer.slot_pages);
  const int row = args.first_row + block().x;
  const Run run = Run::of(layer, nullptr, row);
  const int position = run.start;
  if (!layer.selects(position)) return sit_out(args.stage);
  const int count = layer.blocks_to(position);
  const Ranks ranks(element(args.scores, block().x, args.stride), count);
  for (int i = thread(); i * kPageSize <= position; i += threads()) {
    pages[i] = layer.page(run.slot, i * kPageSize);
  }
  store(shared.bins + 4 * thread(), Words4{});
  sync_block();
  await_inputs(args.stage);

  const uint64_t cut = ranks.cut(layer.budget_blocks(), shared);
  ranks.for_each([&](int index, const uint64_t (&own)[8]) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) bits |= own[i] >= cut ? 1U << i : 0;
    chosen[index] = static_cast<uint8_t>(bits);
  });
  sync_block();

  uint32_t* selection = element(layer.selections, row, layer.selection_words);
  if (!layer.gathers(position)) return mask_positions(chosen, count, layer.block_bits, selection);
  list_blocks(chosen, count, layer.block_bits, pages, shared.partials, selection);
}

}  // namespace lode::gpu
