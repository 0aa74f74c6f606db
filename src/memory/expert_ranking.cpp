#include "memory/expert_ranking.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/sha256.hpp"
#include "memory/warm_up.hpp"

namespace lode {
namespace {

/// The key of an expert that has never been used.
constexpr double kNever = -100;

/// Twice the count is worth as much as a use four tokens later. With much more, a small cache is
/// slow to follow the text, and misses more than LRU does.
constexpr double kDoublingWorth = 4 / ExpertRanking::kHalfLife;

/// The file is this line, the SHA-256 of the rest, and each key less the time, as a double.
constexpr std::string_view kHeading = "Lode expert ranking 1\n";

std::string head_for(std::span<const std::byte> keys) {
  return std::string(kHeading) + sha256(keys);
}

}  // namespace

ExpertRanking::ExpertRanking(int layers, int experts)
    : experts_(experts),
      keys_(static_cast<size_t>(layers) * experts, kNever),
      worths_(keys_),
      weights_(experts) {
  distinct_.reserve(experts);
}

std::span<const ExpertId> ExpertRanking::count(int layer, std::span<const int32_t> choices, int k) {
  const int rows = static_cast<int>(choices.size()) / k;
  // If a long prompt took its whole time, its first layers would push all later ones out.
  if (layer == 0) now_ += std::min(rows / kHalfLife, 1.0);

  const ExpertId first = layer * experts_;
  distinct_.clear();
  for (int row = 0; row < rows; ++row) {
    // Over a long prompt these add up to kHalfLife, and still tell its early choices apart.
    const float age = 1 + static_cast<float>(rows - 1 - row) * static_cast<float>(1 / kHalfLife);
    const float weight = 1 / (age * age);
    for (const int32_t index : choices.subspan(static_cast<size_t>(row) * k, k)) {
      if (weights_[index] == 0) distinct_.push_back(first + index);
      weights_[index] += weight;
    }
  }
  for (const ExpertId expert : distinct_) {
    const float before = std::exp2(static_cast<float>(std::max(keys_[expert] - now_, kNever)));
    keys_[expert] = now_ + std::log2(before + std::exchange(weights_[expert - first], 0.0F));
    value(expert);
  }
  return distinct_;
}

std::span<const ExpertId> ExpertRanking::list(int layer, std::span<const int32_t> choices) {
  for (const int32_t index : choices) weights_[index] = 1;
  distinct_.clear();
  for (int index = 0; index < experts_; ++index) {
    if (std::exchange(weights_[index], 0.0F) != 0) distinct_.push_back(layer * experts_ + index);
  }
  return distinct_;
}

void ExpertRanking::warm(int layer) const {
  for (const std::vector<double>* values : {&keys_, &worths_})
    warm_up(std::span(*values).subspan(static_cast<size_t>(layer) * experts_, experts_));
}

void ExpertRanking::value(ExpertId expert) {
  worths_[expert] = now_ + kDoublingWorth * (keys_[expert] - now_);
}

void ExpertRanking::save(const std::filesystem::path& path) const {
  std::vector<double> keys = keys_;
  for (double& key : keys) key -= now_;
  const auto bytes = std::as_bytes(std::span(keys));
  const std::string head = head_for(bytes);
  AtomicFile file(path);
  file.append(std::as_bytes(std::span(head)));
  file.append(bytes);
  file.commit();
}

void ExpertRanking::load(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  const size_t size = std::min(text.size(), keys_.size() * sizeof(double));
  const auto bytes = std::as_bytes(std::span(text).last(size));
  std::vector<double> keys(size / sizeof(double));
  std::ranges::copy(bytes.first(keys.size() * sizeof(double)),
                    reinterpret_cast<std::byte*>(keys.data()));
  if (keys.size() != keys_.size() || text.substr(0, text.size() - size) != head_for(bytes) ||
      !std::ranges::all_of(keys, [](double key) { return std::isfinite(key); })) {
    fail("{} is damaged, or of another version", path.string());
  }
  keys_ = std::move(keys);
  now_ = 0;
  for (ExpertId expert = 0; expert < std::ssize(keys_); ++expert) value(expert);
}

}  // namespace lode
