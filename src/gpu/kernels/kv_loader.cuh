// Brings keys and values from their pages into shared memory.
#pragma once

#include "gpu/kernels/head_parts.cuh"

namespace lode::gpu {

/// The keys that a block goes through: those that a row gathers, or all up to its position.
class KeyList {
 public:
  LODE_DEVICE KeyList(const AttentionLayer& layer, int slot, int row, int position)
      : size_(layer.keys_of(position)),
        gathered_(layer.gathers(position) ? layer.indexer.budget : 0),
        skipped_(position + 1 - size_),
        blocks_(element(layer.selections, row, layer.selection_words)),
        pages_(reinterpret_cast<const uint32_t*>(layer.pages + slot * layer.slot_pages)) {}

  LODE_DEVICE int size() const { return size_; }

  /// The last key stands in for those after it, whose cells may hold anything.
  LODE_DEVICE uint32_t cell(const AttentionLayer& layer, int key) const {
    key = lesser(key, size_ - 1);
    const bool is_gathered = key < gathered_;
    const uint32_t position = key + skipped_;
    const uint32_t entry =
        *pinned(is_gathered ? blocks_ + (key >> layer.block_bits) : pages_ + position / kPageSize);
    return is_gathered ? entry + (key & (layer.indexer.block_size - 1))
                       : entry * kPageSize + position % kPageSize;
  }

 private:
  int size_;
  int gathered_;  // keys, which the tail follows
  int skipped_;
  const uint32_t* blocks_;
  const uint32_t* pages_;
};

/// A thread's share in the loading of a tile. Eight lanes take a key, and a warp takes 4 `Rounds`
/// consecutive ones. Codes are copied as they are, and then widened by the thread that copied them.
template <int Size, int Rounds, int Keys>
class KvLoader {
 public:
  using Tile = KvTile<Size, Keys>;

  /// Turns to the tile that starts at key `first`.
  LODE_DEVICE void aim(const AttentionLayer& layer, const KeyList& list, int first) {
#pragma unroll
    for (int i = 0; i < Rounds; ++i) cells_[i] = list.cell(layer, first + own_key(i));
  }

  LODE_DEVICE void copy_keys(const AttentionLayer& layer, Tile& tile, Reuse reuse) {
    const uint8_t* scales = nullptr;
#pragma unroll
    for (int i = 0; i < Rounds; ++i) {
      pages_[i] = layer.cells.at(static_cast<int>(cells_[i] / kPageSize));
      entries_[i] = block().z * kPageSize + static_cast<int>(cells_[i] % kPageSize);
      if (i == 0 || i == member()) scales = pages_[i] + 4 * entries_[i];
    }
    copy(tile.keys, 0, layer.type.key_bits, reuse);
    exponent_ = load<float>(pinned(scales) + layer.layout.exponents);
    if (layer.type.has_codes()) key_scale_ = load<float>(pinned(scales) + layer.layout.key_scales);
  }
  /// Those of the keys that were copied last.
  LODE_DEVICE void copy_values(const AttentionLayer& layer, Tile& tile, Reuse reuse) const {
    copy(tile.values, layer.layout.values, layer.type.value_bits, reuse);
  }

  // Each of these follows the wait for its copies.
  LODE_DEVICE void settle_keys(const AttentionLayer& layer, Tile& tile) const {
    settle(tile.keys, layer.type.key_bits);
    if (member() >= Rounds) return;
    const int key = own_key(member());
    tile.factors[key] = key_scale_ * (1.44269504F * quick_inverse_root(Size));
    tile.lifts[key] = exponent_;
    tile.shrinks[key] = quick_exp2(-exponent_);
  }
  LODE_DEVICE static void settle_values(const AttentionLayer& layer, Tile& tile) {
    settle(tile.values, layer.type.value_bits);
  }

 private:
  static constexpr int kTeam = 8;

  LODE_DEVICE static int member() { return lane() % kTeam; }
  LODE_DEVICE static int own_key(int round) {
    return (warp() * Rounds + round) * (kLanes / kTeam) + lane() / kTeam;
  }

  LODE_DEVICE void copy(typename Tile::Heads& heads, int array, int bits, Reuse reuse) const {
    const int bytes = Size / 8 * bits;
#pragma unroll
    for (int i = 0; i < Rounds; ++i) {
      const uint8_t* from = pages_[i] + (array + entries_[i] * bytes + member() * kChunk);
      auto* to = reinterpret_cast<uint8_t*>(heads[own_key(i)]) + member() * kChunk;
#pragma unroll
      for (int at = 0; at < 2 * Size; at += kTeam * kChunk) {
        if (at + member() * kChunk < bytes) copy_async(to + at, from + at, reuse);
      }
    }
  }

  LODE_DEVICE static void settle(typename Tile::Heads& heads, int bits) {
    if (bits == 8) widen<8>(heads);
    if (bits == 4) widen<4>(heads);
  }

  /// Under the exponent of 1024, twice a code is a binary16 number from which its level follows.
  template <int Bits>
  LODE_DEVICE static void widen(typename Tile::Heads& heads) {
    constexpr int kUnits = Size * Bits / 16;
    constexpr uint32_t kTops = ((1U << Bits) - 1) * 0x10001;
    constexpr uint32_t kBias = 0x64006400;
#pragma unroll
    for (int i = 0; i < Rounds * ceil_div(kUnits, 8 * kTeam); ++i) {
      const int unit = 8 * (i / Rounds * kTeam + member());
      if (unit >= kUnits) continue;
      uint16_t* at = &heads[own_key(i % Rounds)][unit];
      const auto codes = load<Words4>(at);
#pragma unroll
      for (int field = 0; field < 16 / Bits; ++field) {
        Words4 levels;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const uint32_t doubled = field == 0 ? codes[j] << 1 : codes[j] >> (field * Bits - 1);
          levels[j] = subtract_f16((doubled & kTops << 1) | kBias, kBias | kTops);
        }
        store(at + field * kUnits, levels);
      }
    }
  }

  uint32_t cells_[Rounds] = {};
  const uint8_t* pages_[Rounds] = {};
  int entries_[Rounds] = {};
  // These are of the key in round `member()`.
  float exponent_ = 0;
  float key_scale_ = 1;
};

}  // namespace lode::gpu
