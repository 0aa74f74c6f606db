// Divides the experts that a pass misses between the link to the GPU and the CPU.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ops/batch.hpp"

namespace lode {

struct Miss {
  int rows = 1;     // that chose it now
  double uses = 1;  // ExpertRanking::uses
};

/// Without a fixed share, both sides should end together, by the times that they have taken so far.
class MissSharing {
 public:
  /// `sizes` has the bytes of an expert in each layer. `share` is the link's.
  MissSharing(std::vector<size_t> sizes, std::optional<float> share);

  /// How many of a layer's misses to fetch, from the first on. A fixed share is only the least for
  /// a prompt, of whose experts many are too much for the CPU.
  int fetches(int layer, std::span<const Miss> misses, Path path = Path::kDecode);

  void observe_link(size_t bytes, double seconds);
  void observe_cpu(int layer, std::span<const Miss> computed, double seconds);

 private:
  /// Seconds a byte.
  class Pace {
   public:
    double value() const { return value_; }
    void observe(double sample);
    /// A side that gets no work is never timed, so one bad spell must not condemn it for good.
    void forgive() { value_ *= kForgiven; }

   private:
    static constexpr double kForgiven = 0.999;

    double value_ = 1 / 20e9;
    int samples_ = 0;
  };

  int by_share(float share, int misses);
  int by_pace(int layer, std::span<const Miss> misses);

  std::vector<size_t> sizes_;
  std::optional<float> share_;
  double owed_ = 0;  // the fraction of a fetch that `share_` has not yet had
  Pace link_;
  /// By the size of an expert, since weight types differ in speed. Layers that share one follow a
  /// change, as from rounds to a prompt, within a pass.
  std::map<size_t, Pace> cpu_;
};

}  // namespace lode
