// The host's side of offloading: routed experts in VRAM, in RAM and on disk.
#pragma once

#include <mutex>

#include "cpu/experts.hpp"
#include "memory/expert_map.hpp"
#include "memory/expert_store.hpp"
#include "memory/expert_traffic.hpp"
#include "memory/miss_sharing.hpp"
#include "memory/transit.hpp"
#include "ops/offload.hpp"

namespace lode {

/// The files and the device must outlive it.
class ExpertTiers final : public ExpertSupply {
 public:
  /// Takes up the saved ranking, and reads the experts that RAM is to hold.
  ExpertTiers(ExpertSource source, const Shape& shape, const Plan& plan,
              const OffloadOptions& options, Device& device);
  /// Saves the ranking.
  ~ExpertTiers() override;

  std::span<const ExpertStacks> layers() const override { return source_.layers; }
  std::span<const ExpertFetch> seed(int layer) override;
  void confine(size_t first, size_t end) override;
  void expect(int layer, Path path) override;
  Placement place(int layer, Path path, std::span<const int32_t> choices,
                  const SweepStep& step) override;
  std::span<const ExpertFetch> fetch_ahead() override;
  void compute(std::span<const CodeGroup> input, float* out) override;
  void observe_link(size_t bytes, double seconds) override;
  void forget() override;

  // Any thread may call these.
  ExpertTraffic traffic() const;
  /// It takes no lock, so during a pass its parts may be of different moments.
  ExpertMap map() const;

 private:
  double worth_on_card(ExpertId expert) const;
  double worth_in_ram(ExpertId expert) const;
  void spare_layers(int first);
  void spare_for(int layer, Path path);
  bool suits_cpu() const;
  void set_transit(Transit transit);

  void turn_to(int layer);
  void place_in_cache();
  void place_in_sweep();
  void keep_the_best();
  void sort_misses(std::span<const ExpertId> experts);
  void leave_to_cpu();
  void add_fetch(ExpertId expert, size_t slot);
  void gather(SlotCache::Admit admit);
  void list_uses(std::span<const Miss> computed, std::span<const CodeGroup> input, float* out);
  void tally(uint64_t disk_bytes);
  int rows() const { return static_cast<int>(choices_.size()) / shape_.experts.used; }
  int index_of(ExpertId expert) const { return expert - layer_ * shape_.experts.count; }

  ExpertSource source_;
  Shape shape_;
  std::filesystem::path ranking_file_;
  std::vector<ExpertSize> sizes_;
  ExpertRanking ranking_;
  int first_spared_;        // this layer's experts, and those of later ones, are given up last
  size_t first_ = 0, end_;  // of the card's slots that it may use
  size_t layer_bytes_;
  Transit transit_;  // at their start
  SlotCache card_;   // in the rest
  ExpertStore store_;
  MissSharing sharing_;
  ThreadPool threads_;
  cpu::Experts kernels_;
  std::vector<std::array<std::vector<float>, 2>> scales_;  // of gate and up, for each frame

  mutable std::mutex traffic_mutex_;
  ExpertTraffic traffic_;

  // Of the last `place`.
  Path path_ = Path::kDecode;
  SweepStep step_;
  std::span<const int32_t> choices_;

  // Of the current layer. They are sized once, so that a pass allocates nothing.
  int layer_ = 0;
  std::vector<ExpertId> on_card_;  // the hits, and then the fetches, the best first
  std::vector<ExpertId> on_cpu_;
  std::vector<ExpertId> from_ram_;  // the fetches, and then `on_cpu_`
  size_t hits_ = 0;
  std::vector<Miss> misses_;  // the best first, so `on_cpu_` are the last
  std::vector<int> counts_;   // by index in the layer
  std::vector<HeldExpert> held_;
  std::vector<ExpertFetch> fetches_;
  std::vector<ExpertMove> moves_;
  std::span<const ExpertStore::Matrices> cpu_matrices_;
  std::vector<cpu::ExpertUse> uses_;
  std::vector<cpu::ExpertTask> tasks_;
};

}  // namespace lode
