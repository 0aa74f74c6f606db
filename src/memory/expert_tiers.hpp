// The host's side of offloading: routed experts in VRAM, in RAM and on disk.
#pragma once

#include <mutex>

#include "cpu/experts.hpp"
#include "memory/expert_map.hpp"
#include "memory/expert_store.hpp"
#include "memory/expert_traffic.hpp"
#include "memory/miss_sharing.hpp"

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
  Placement place(int layer, Path path, std::span<const int32_t> choices) override;
  void compute(std::span<const CodeGroup> input, float* out) override;
  void observe_link(size_t bytes, double seconds) override;
  void forget() override { card_.clear(); }

  // Any thread may call these.
  ExpertTraffic traffic() const;
  /// It takes no lock, so during a pass its parts may be of different moments.
  ExpertMap map() const;

 private:
  double worth_in_ram(ExpertId expert) const;
  void sort_misses(std::span<const ExpertId> experts, Path path);
  void leave_to_cpu(std::span<const int32_t> choices);
  void gather(SlotCache::Admit admit);
  void tally(size_t experts, uint64_t disk_bytes);
  int index_of(ExpertId expert) const { return expert - layer_ * shape_.experts.count; }

  ExpertSource source_;
  Shape shape_;
  std::filesystem::path ranking_file_;
  std::vector<ExpertSize> sizes_;
  ExpertRanking ranking_;
  SlotCache card_;
  ExpertStore store_;
  MissSharing sharing_;
  ThreadPool threads_;
  cpu::Experts kernels_;
  std::vector<std::array<std::vector<float>, 2>> scales_;  // of gate and up, for each frame

  mutable std::mutex traffic_mutex_;
  ExpertTraffic traffic_;

  // Of the current layer. They are sized once, so that a pass allocates nothing.
  int layer_ = 0;
  std::vector<ExpertId> on_card_;  // the hits, and then the fetches, the best first
  std::vector<ExpertId> on_cpu_;
  std::vector<ExpertId> from_ram_;  // the fetches, and then `on_cpu_`
  size_t hits_ = 0;
  std::vector<Miss> misses_;     // the best first, so `on_cpu_` are the last
  std::vector<size_t> slot_of_;  // by index in the layer
  std::vector<size_t> slots_;
  std::vector<ExpertFetch> fetches_;
  std::vector<int> cpu_choices_;  // their numbers, in the order of `on_cpu_`
  std::span<const ExpertStore::Matrices> cpu_matrices_;
  std::vector<cpu::ExpertUse> uses_;
  std::vector<cpu::ExpertTask> tasks_;
};

}  // namespace lode
