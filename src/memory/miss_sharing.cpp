#include "memory/miss_sharing.hpp"

#include <algorithm>

namespace lode {
namespace {

/// What each further row costs the CPU, beside the first, which also reads the weights.
constexpr double kRowCost = 0.35;

/// The later misses that a fetch is taken to save, for each earlier use of the expert. Without
/// this, a slow link would never bring the card what the text keeps asking for.
constexpr double kSavedMisses = 0.5;

constexpr int kMostSamples = 8;

double work_of(const Miss& miss) { return 1 + kRowCost * (miss.rows - 1); }

double work_of(std::span<const Miss> misses) {
  double work = 0;
  for (const Miss& miss : misses) work += work_of(miss);
  return work;
}

}  // namespace

void MissSharing::Pace::observe(double sample) {
  // A thread that lost its core for a while says nothing about the next round.
  samples_ = std::min(samples_ + 1, kMostSamples);
  value_ += (std::min(sample, 3 * value_) - value_) / samples_;
}

MissSharing::MissSharing(std::vector<size_t> sizes, std::optional<float> share)
    : sizes_(std::move(sizes)), share_(share) {}

int MissSharing::fetches(int layer, std::span<const Miss> misses, Path path) {
  const int fixed = share_ ? by_share(*share_, static_cast<int>(misses.size())) : 0;
  return share_ && path == Path::kDecode ? fixed : std::max(fixed, by_pace(layer, misses));
}

int MissSharing::by_share(float share, int misses) {
  owed_ += static_cast<double>(share) * misses;
  const int count = std::min(static_cast<int>(owed_), misses);
  owed_ -= count;
  return count;
}

int MissSharing::by_pace(int layer, std::span<const Miss> misses) {
  const auto all = static_cast<int>(misses.size());
  // All are of one size, so times are in units of it.
  Pace& cpu = cpu_[sizes_[layer]];
  double work = work_of(misses);
  int count = 0;
  for (; count < all; ++count) {
    const Miss& next = misses[count];
    const double saved = kSavedMisses * std::max(next.uses - next.rows, 0.0);
    if ((count + 1) * link_.value() > (work + saved) * cpu.value()) break;
    work -= work_of(next);
  }
  if (all > 0 && count == all) cpu.forgive();
  if (all > 0 && count == 0) link_.forgive();
  return count;
}

void MissSharing::observe_link(size_t bytes, double seconds) {
  if (bytes > 0 && seconds > 0) link_.observe(seconds / static_cast<double>(bytes));
}

void MissSharing::observe_cpu(int layer, std::span<const Miss> computed, double seconds) {
  cpu_[sizes_[layer]].observe(seconds / (work_of(computed) * static_cast<double>(sizes_[layer])));
}

}  // namespace lode
