#include "engine/marks.hpp"

#include <algorithm>
#include <map>

#include "memory/plan.hpp"

namespace lode {
namespace {

constexpr int kInterval = 16384;
/// How much of its end a prompt may change without being read again.
constexpr int kTail = 512;
/// Fewer tokens than this are read about as fast as a checkpoint is taken.
constexpr int kLeastGain = 64;

}  // namespace

std::vector<Mark> choose_marks(const Request& request, int cached, int shared, Token turn_start) {
  const std::vector<Token>& prompt = request.prompt;
  const auto size = static_cast<int>(prompt.size());
  std::map<int, bool> anchors;
  const auto add = [&](int position, int least_gain, bool anchor) {
    if (position - cached >= least_gain && position < size) anchors[position] |= anchor;
  };

  std::vector<int> turns;
  for (int position = 1; position < size; ++position) {
    if (prompt[position] == turn_start) turns.push_back(position);
  }
  if (turns.empty()) {
    add(size - 1, kLeastGain, false);
  } else {
    add(turns.front(), kLeastGain, true);  // the end of the system prompt
    add(turns.back(), 1, false);  // the answer's turn, which clients rewrite or ask for again
  }

  add(request.pinned_tokens, 1, true);
  if (request.pinned_messages > 0 && request.pinned_messages <= std::ssize(turns)) {
    add(turns[request.pinned_messages - 1], 1, true);
  }

  // What the cache happens to hold must not change a result, so this one is aligned.
  add(shared / kPromptAlignment * kPromptAlignment, 4 * kLeastGain, true);
  for (int position = kInterval; position < size; position += kInterval) {
    add(position, kInterval / 4, true);
  }

  if (size >= kTail) {
    const int three_quarters = size - size / 4;
    add(std::max(size - kTail, three_quarters), cached < three_quarters ? 1 : 2 * kTail, false);
  }

  std::vector<Mark> marks;
  marks.reserve(anchors.size());
  for (const auto& [position, anchor] : anchors) marks.push_back({position, anchor});
  return marks;
}

}  // namespace lode
