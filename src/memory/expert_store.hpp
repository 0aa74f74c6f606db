// The routed experts in RAM: all of them, or a cache over their files.
#pragma once

#include "memory/expert_files.hpp"
#include "memory/plan.hpp"
#include "memory/slot_cache.hpp"

namespace lode {

class ExpertStore {
 public:
  /// An expert's gate, up and down, as in the file.
  using Matrices = std::array<const std::byte*, 3>;

  /// Reads the experts that are worth most, and pins as much of its RAM as the system allows.
  ExpertStore(const ExpertSource& source, std::span<const ExpertSize> sizes, const ExpertRam& plan,
              Device& device, SlotCache::Worth worth);

  /// Has distinct experts of one layer in RAM, and the first `pinned` where the device can read
  /// them. The result is in the same order, and lasts until the next call. If a read fails, none of
  /// those that were to be read is kept.
  std::span<const Matrices> bring(std::span<const ExpertId> experts, size_t pinned,
                                  SlotCache::Admit admit, ThreadPool& copiers);

  /// The most of a layer's experts that `bring` can always take.
  int most_at_once(int layer) const {
    return static_cast<int>(plan_.pass_bytes / sizes_[layer].in_ram(plan_.packing));
  }
  /// Whether the expert lies where the device cannot read it, so that a fetch takes a copy.
  bool is_unpinned(ExpertId expert) const;
  /// Call it when an expert's worth may have fallen.
  void revalue(ExpertId expert) {
    if (!plan_.holds_all) cache_.revalue(expert);
  }
  /// Makes the next `bring` in this layer quick.
  void prepare(int layer) { cache_.prepare(layer, 0); }
  // Any thread may call these two.
  bool holds(ExpertId expert) const { return cache_.holds(expert); }
  bool reads_directly(ExpertId expert) const { return files_.is_direct(expert); }
  /// That `bring` has read.
  uint64_t disk_bytes() const { return disk_bytes_; }

 private:
  struct Pin {
    size_t end;
    std::shared_ptr<void> lease;
  };

  struct Copy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  void load(Device& device);
  void make_staging(Device& device);
  void read_absent(std::span<const ExpertId> experts, std::span<const SlotCache::Spot> spots);
  const ExpertSize& size_of(ExpertId expert) const { return sizes_[expert / experts_]; }
  size_t pinned_bytes() const { return pins_.empty() ? 0 : pins_.back().end; }

  std::vector<ExpertSize> sizes_;
  int experts_;  // in a layer
  ExpertRam plan_;
  ExpertFiles files_;
  SlotCache cache_;
  Pages arena_;
  std::vector<Pin> pins_;          // of the arena from its start, without gaps
  std::shared_ptr<void> staging_;  // null if all is pinned
  uint64_t disk_bytes_ = 0;

  // Of one call of `bring`.
  std::vector<ExpertFiles::Read> reads_;
  std::vector<Copy> copies_;
  std::vector<Matrices> matrices_;
};

}  // namespace lode
