#include "engine/repeat_index.hpp"

#include <algorithm>

namespace lode {
namespace {

constexpr int kHashBits = 16;
constexpr int kMaxCandidates = 32;

int common_suffix(std::span<const Token> text, int end) {
  const auto before = text.first(end).last(std::min(end, RepeatIndex::kMaxLength));
  return static_cast<int>(std::mismatch(before.rbegin(), before.rend(), text.rbegin()).first -
                          before.rbegin());
}

}  // namespace

RepeatIndex::RepeatIndex(int min_length)
    : min_length_(min_length),
      latest_(min_length > 0 ? 1 << kHashBits : 0),
      previous_(min_length) {}

int& RepeatIndex::bucket(std::span<const Token> text, int end) {
  uint64_t hash = 0;
  for (const Token token : text.first(end).last(min_length_)) {
    hash = (hash + static_cast<uint64_t>(token) + 1) * 0x9E3779B97F4A7C15;
  }
  return latest_[hash >> (64 - kHashBits)];
}

Repeat RepeatIndex::find(std::span<const Token> text) {
  const auto size = static_cast<int>(text.size());
  if (min_length_ == 0 || size <= min_length_) return {};
  for (auto end = static_cast<int>(previous_.size()); end < size; ++end) {
    int& latest = bucket(text, end);
    previous_.push_back(latest);
    latest = end;
  }

  Repeat best;
  int end = bucket(text, size);
  for (int tried = 0; end != 0 && tried < kMaxCandidates; ++tried, end = previous_[end]) {
    const int length = common_suffix(text, end);
    if (length >= min_length_ && length > best.length) best = {end, length};
  }
  return best;
}

}  // namespace lode
