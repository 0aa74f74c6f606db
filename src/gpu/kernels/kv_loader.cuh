// Brings keys and values from their pages into shared memory.
#pragma once

#include "gpu/kernels/head_parts.cuh"

namespace lode::gpu {

/// A key's cell, with the sum left until it is needed, so that nothing waits for the load.
struct PendingCell {
  static constexpr uint32_t kOfPage = 1 << 16;

  uint32_t entry;   // a cell, or with kOfPage a page
  uint32_t offset;  // from there

  LODE_DEVICE uint32_t number() const {
    return offset < kOfPage ? entry + offset : entry * kPageSize + offset - kOfPage;
  }
};

/// The keys that a block goes through: those that a row gathers, or all up to its position.
class KeyList {
 public:
  LODE_DEVICE KeyList(const AttentionLayer& layer, int slot, int row, int position, bool gathers)
      : size_(gathers ? layer.keys_of(position) : position + 1),
        gathered_(gathers ? layer.indexer.budget : 0),
        skipped_(position + 1 - size_),
        blocks_(element(layer.selections, row, layer.selection_words)),
        pages_(reinterpret_cast<const uint32_t*>(layer.pages + slot * layer.slot_pages)) {}

  LODE_DEVICE int size() const { return size_; }

  /// The last key stands in for those after it, whose cells may hold anything.
  LODE_DEVICE PendingCell cell(const AttentionLayer& layer, int key) const {
    key = lesser(key, size_ - 1);
    const bool is_gathered = gathered_ != 0 && key < gathered_;
    const uint32_t position = key + skipped_;
    const uint32_t entry =
        *pinned(is_gathered ? blocks_ + (key >> layer.block_bits) : pages_ + position / kPageSize);
    return {entry, is_gathered ? key & (layer.indexer.block_size - 1)
                               : position % kPageSize + PendingCell::kOfPage};
  }

 private:
  int size_;
  int gathered_;  // keys, which the tail follows
  int skipped_;
  const uint32_t* blocks_;
  const uint32_t* pages_;
};

/// Compiles `body(type)` twice, so that binary16 has no branch in its loops.
template <class Body>
LODE_DEVICE auto with_type(const AttentionLayer& layer, Body&& body) {
  if (layer.type.has_codes()) return body(layer.type);
  return body(KvType{});
}

/// A thread's share in the loading of a tile. Eight lanes take a key, and a warp takes 4 `Rounds`
/// consecutive ones. Codes are copied as they are, and then widened by the thread that copied them.
template <int Size, int Rounds, int Keys>
class KvLoader {
 public:
  using Tile = KvTile<Size, Keys>;

  LODE_DEVICE KvLoader(KvType type, Reuse reuse) : type_(type), reuse_(reuse) {}

  /// Turns to the tile that starts at key `first`.
  LODE_DEVICE void aim(const AttentionLayer& layer, const KeyList& list, int first) {
    cell_ = list.cell(layer, first + key_in(member() % Rounds));
  }

  LODE_DEVICE void copy_keys(const AttentionLayer& layer, Tile& tile) {
    const uint8_t* page = pinned(layer.cells.at(static_cast<int>(cell_.number() / kPageSize)));
    const int entry = block().z * kPageSize + static_cast<int>(cell_.number() % kPageSize);
    copy(tile.keys, page + entry * (Size / 8 * type_.key_bits), type_.key_bits);
    value_ = page + (layer.layout.values + entry * (Size / 8 * type_.value_bits));
    exponent_ = load<float>(page + (layer.layout.exponents + 4 * entry));
    if (type_.has_codes()) key_scale_ = load<float>(page + (layer.layout.key_scales + 4 * entry));
  }
  /// Those of the keys that were copied last.
  LODE_DEVICE void copy_values(Tile& tile) const { copy(tile.values, value_, type_.value_bits); }

  // Each of these follows the wait for its copies.
  LODE_DEVICE void settle_keys(Tile& tile) const {
    settle(tile.keys, type_.key_bits);
    const int key = key_in(member() % Rounds);
    tile.factors[key] = key_scale_ * (1.44269504F * quick_inverse_root(Size));
    tile.lifts[key] = exponent_;
    tile.shrinks[key] = quick_exp2(-exponent_);
  }
  LODE_DEVICE void settle_values(Tile& tile) const { settle(tile.values, type_.value_bits); }

 private:
  using Heads = typename Tile::Heads;
  static constexpr int kTeam = 8;
  static constexpr int kChunks = Size / 8;  // of a head as binary16

  LODE_DEVICE static int member() { return lane() % kTeam; }
  LODE_DEVICE static int key_in(int round) {
    return (warp() * Rounds + round) * (kLanes / kTeam) + lane() / kTeam;
  }

  /// Member i of a team has the `head` of round i.
  LODE_DEVICE void copy(Heads& heads, const uint8_t* head, int bits) const {
    const Words4* sources[Rounds];
#pragma unroll
    for (int i = 0; i < Rounds; ++i) {
      const auto own = reinterpret_cast<uint64_t>(head);
      const uint64_t source = Rounds == 1 ? own : shuffle(own, lane() - member() + i);
      sources[i] = reinterpret_cast<const Words4*>(source) + member();
    }
#pragma unroll
    for (int step = 0; step < (type_.has_codes() ? kChunks / 2 : kChunks); step += kTeam) {
      if (type_.has_codes() && step + member() >= kChunks * bits / 16) break;
#pragma unroll
      for (int i = 0; i < Rounds; ++i) {
        Words4* to = heads.at(key_in(i), member(), step);
        if (reuse_ == Reuse::kSome) copy_async(to, sources[i] + step);
        if (reuse_ == Reuse::kNone) copy_async(to, sources[i] + step, reuse_);
      }
    }
  }

  LODE_DEVICE void settle(Heads& heads, int bits) const {
    if (!type_.has_codes()) return;
    if (bits == 8) return widen<8>(heads);
    widen<4>(heads);
  }

  /// Under the exponent of 1024, twice a code is a binary16 number from which its level follows.
  template <int Bits>
  LODE_DEVICE static void widen(Heads& heads) {
    constexpr int kStored = kChunks * Bits / 16;
    constexpr uint32_t kTops = ((1U << Bits) - 1) * 0x10001;
    constexpr uint32_t kBias = 0x64006400;
    constexpr int kOwn = Rounds * ceil_div(kStored, kTeam);
    const auto chunk = [&](int i, int field) {
      return heads.at(key_in(i % Rounds), member(), i / Rounds * kTeam + field * kStored);
    };
    if (member() >= kStored) return;
    Words4 codes[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) codes[i] = *chunk(i, 0);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
#pragma unroll
      for (int field = 0; field < 16 / Bits; ++field) {
        Words4 levels;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const uint32_t doubled =
              field == 0 ? codes[i][j] << 1 : codes[i][j] >> (field * Bits - 1);
          levels[j] = subtract_f16((doubled & kTops << 1) | kBias, kBias | kTops);
        }
        *chunk(i, field) = levels;
      }
    }
  }

  KvType type_;
  Reuse reuse_;
  // These are of the key in round `member() % Rounds`.
  PendingCell cell_ = {};
  const uint8_t* value_ = nullptr;
  float exponent_ = 0;
  float key_scale_ = 1;
};

}  // namespace lode::gpu
