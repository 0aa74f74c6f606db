// Learns what drafts cost on this device, from the times of the rounds that it runs anyway.
#pragma once

#include <array>

namespace lode {

/// A Kalman filter over the line
///
///     cost = base + row · (drafts verified for each stream) + step · (draft steps)
///
/// Costs have no unit: `base` starts at 1, and then drifts with the context's length.
class RoundCost {
 public:
  double row() const;
  double step() const;
  double predict(double drafts, double steps) const;

  void observe(double drafts, int steps, double seconds);
  /// Keeps the estimates, but lets the next rounds move them as freely as the first did.
  void doubt() { covariance_ = RoundCost().covariance_; }

 private:
  using Terms = std::array<double, 3>;  // base, row, step

  double unit_seconds_ = 0;
  Terms estimate_{1, 0.15, 0.08};
  std::array<Terms, 3> covariance_{{{0.25, 0, 0}, {0, 0.16, 0}, {0, 0, 0.04}}};
};

}  // namespace lode
