// How likely each routed expert is to be chosen again.
#pragma once

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace lode {

/// An expert's number among those of all layers: its layer times their count, plus its index.
using ExpertId = int32_t;

/// Each expert has a count of its uses, which halves every kHalfLife tokens. It is kept as a key,
/// the time in half-lives at which the count is 1, so that keys stay in order as time passes.
class ExpertRanking {
 public:
  static constexpr double kHalfLife = 64;

  ExpertRanking(int layers, int experts);

  /// Counts a layer's [rows, k] choices, the later rows for more. Returns the experts among them,
  /// each once, until the next call. Time passes at layer 0.
  std::span<const ExpertId> count(int layer, std::span<const int32_t> choices, int k);

  /// The same experts, but nothing is counted.
  std::span<const ExpertId> list(int layer, std::span<const int32_t> choices);
  /// Brings what `count` reads into the processor's cache.
  void warm(int layer) const;

  /// For a cache: the time of the last use, and a little more for each doubling of the count then.
  /// It never falls.
  double worth(ExpertId expert) const { return worths_[expert]; }
  double key(ExpertId expert) const { return keys_[expert]; }
  double now() const { return now_; }
  double uses(ExpertId expert) const { return std::exp2(key(expert) - now_); }

  // Both throw if they cannot, and then change nothing.
  void save(const std::filesystem::path& path) const;
  void load(const std::filesystem::path& path);

 private:
  void value(ExpertId expert);

  int experts_;  // in a layer
  double now_ = 0;
  std::vector<double> keys_;
  std::vector<double> worths_;
  std::vector<float> weights_;  // by index in the layer; all 0 between calls
  std::vector<ExpertId> distinct_;
};

}  // namespace lode
