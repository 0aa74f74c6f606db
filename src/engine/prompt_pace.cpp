#include "engine/prompt_pace.hpp"

#include <algorithm>

#include "memory/plan.hpp"

namespace lode {
namespace {

constexpr double kPassSeconds = 1.0 / 3;
/// Of a pass's time.
constexpr double kDecodingShare = 0.5;

}  // namespace

int PromptPace::rows(int position, int count) const {
  if (count <= most_rows_) return count;
  return (position + most_rows_) / kPromptAlignment * kPromptAlignment - position;
}

bool PromptPace::may_read(int unread) const { return unread <= kLeastRows || owed_seconds_ <= 0; }

void PromptPace::after_pass(int rows, double seconds) {
  if (rows < kLeastRows / 2) return;
  owed_seconds_ = kDecodingShare * seconds;
  most_rows_ = static_cast<int>(
      std::clamp<double>(rows * kPassSeconds / seconds, kLeastRows, 4.0 * rows + kLeastRows));
}

}  // namespace lode
