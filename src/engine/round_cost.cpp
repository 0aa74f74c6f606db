#include "engine/round_cost.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lode {
namespace {

constexpr double kLeastCost = 0.002;  // noise must never make drafts look free
constexpr double kNoise = 0.05;       // of one round's time, relative to it
constexpr double kOutlier = 2;        // in standard deviations; a stall counts as no more than this
constexpr std::array<double, 3> kDriftVariance{1e-4, 1e-6, 1e-6};  // a round

double dot(const std::array<double, 3>& a, const std::array<double, 3>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

double RoundCost::row() const { return std::max(estimate_[1], kLeastCost); }

double RoundCost::step() const { return std::max(estimate_[2], kLeastCost); }

double RoundCost::predict(double drafts, double steps) const {
  return std::max(estimate_[0], kLeastCost) + row() * drafts + step() * steps;
}

void RoundCost::observe(double drafts, int steps, double seconds) {
  if (seconds <= 0) return;
  const double expected = predict(drafts, steps);
  if (unit_seconds_ == 0) unit_seconds_ = seconds / expected;

  const Terms amounts{1, drafts, static_cast<double>(steps)};
  Terms influence;
  for (size_t i = 0; i < influence.size(); ++i) {
    covariance_[i][i] += kDriftVariance[i];
    influence[i] = dot(covariance_[i], amounts);
  }
  const double variance = dot(influence, amounts) + std::pow(kNoise * expected, 2);
  const double limit = kOutlier * std::sqrt(variance);
  const double surprise =
      std::clamp(seconds / unit_seconds_ - dot(estimate_, amounts), -limit, limit);
  for (size_t i = 0; i < influence.size(); ++i) {
    estimate_[i] += influence[i] * surprise / variance;
    for (size_t j = 0; j < influence.size(); ++j) {
      covariance_[i][j] -= influence[i] * influence[j] / variance;
    }
  }
}

}  // namespace lode
