// Which experts an arena of VRAM or RAM holds, and where. It moves no bytes.
#pragma once

#include <atomic>
#include <functional>

#include "memory/expert_ranking.hpp"
#include "memory/tournament.hpp"

namespace lode {

/// The slots are laid out by going round the layers, so every stretch of the arena has each size in
/// proportion. Layers whose experts are of one size share their slots.
class SlotCache {
 public:
  static constexpr size_t kAbsent = ~size_t{0};

  /// Finite, and higher for an expert that is better kept. When it falls, call `revalue`.
  using Worth = std::function<double(ExpertId)>;

  enum class Admit : bool {
    kAll,
    kBetter,  // only an expert that is worth more than the one it would replace
  };

  struct Spot {
    size_t offset = kAbsent;
    bool is_new = false;  // the caller is to put the expert there
  };

  /// `sizes` has the bytes of an expert in each layer. The slots begin at `first_slot` of the
  /// arena's `bytes`, and start empty.
  SlotCache(std::vector<size_t> sizes, int experts, size_t bytes, Worth worth,
            size_t first_slot = 0);

  /// Keeps to this part of the arena from now on, and empties the slots that reach outside it.
  void confine(size_t first, size_t end);

  size_t room() const { return end_ - first_; }

  /// Gives the slots of an empty cache to the experts that are worth most.
  void fill();
  /// The expert's offset, or kAbsent.
  size_t find(ExpertId expert) const { return homes_[expert].offset; }
  /// Unlike the rest, any thread may call this at any time.
  bool holds(ExpertId expert) const { return held_[expert].load(std::memory_order_relaxed); }

  /// Finds room for distinct experts of one layer, all at once. Those that are absent get slots in
  /// the order given. The ones left over pass through the start of its part, whose slots are
  /// emptied as far as that takes. The result is in the same order, and lasts until the next call.
  std::span<const Spot> place(std::span<const ExpertId> experts, Admit admit);

  /// Like `place` with Admit::kBetter, but those that are left over stay at kAbsent.
  std::span<const Spot> offer(std::span<const ExpertId> experts);
  /// Makes the next `place` in this layer quick, if it needs no more than `slots`.
  void prepare(int layer, int slots);

  void revalue(ExpertId expert);
  void drop(ExpertId expert);
  void clear();

  /// Calls `visit(expert, offset)` for all that it holds, by rising offset.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const Slot& slot : slots_) {
      if (slot.expert != kEmpty) visit(slot.expert, slot.offset);
    }
  }

 private:
  static constexpr ExpertId kEmpty = -1;

  struct Slot {
    size_t offset = 0, end = 0;
    ExpertId expert = kEmpty;
    int pool = 0;
    int rank = 0;  // in its pool
  };

  /// The slots of one size. A hit does not touch `worths`, so they may be too low.
  struct Pool {
    std::vector<int> slots;
    Tournament worths;
  };

  struct Home {
    size_t offset = kAbsent;
    int slot = 0;
    uint64_t turn = 0;  // the last `place` that named the expert
  };

  int pool_of(ExpertId expert) const { return pool_of_layer_[expert / experts_]; }
  bool is_lent(int slot) const { return slot < first_own_ || slot >= end_own_; }
  void assign(int slot, ExpertId expert);
  void begin_turn(std::span<const ExpertId> experts);
  void admit_absent(std::span<const ExpertId> experts, Admit admit, size_t floor);
  Tournament::Entry weakest(Pool& pool, int first);
  void borrow(std::span<const ExpertId> experts, size_t size);
  size_t count_absent(std::span<const ExpertId> experts) const;

  std::vector<size_t> sizes_;
  int experts_;                      // in a layer
  size_t first_ = 0, end_;           // of the part that it may use
  int first_own_ = 0, end_own_ = 0;  // the slots that lie within that
  Worth worth_;
  std::vector<Slot> slots_;  // by rising offset
  std::vector<Pool> pools_;
  std::vector<int> pool_of_layer_;
  std::vector<Home> homes_;
  std::vector<std::atomic<bool>> held_;  // apart, so that a watcher disturbs few cache lines
  uint64_t turn_ = 0;
  std::vector<Spot> spots_;
  std::vector<ExpertId> shielded_;            // in use, and so set to infinity in their pool
  std::vector<Tournament::Entry> set_aside_;  // within `prepare`
};

}  // namespace lode
