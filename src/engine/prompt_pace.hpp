// Keeps a long prompt from holding up the other requests. It never changes an answer.
#pragma once

namespace lode {

/// A new request waits for the pass in progress, so passes are kept brief. And a round is far
/// shorter than a pass, so streams that are decoding get a share of the time, not one round each.
class PromptPace {
 public:
  /// How many of the `count` rows from `position` on a pass should take.
  int rows(int position, int count) const;
  /// Whether a prompt with so many tokens left may have a pass while other streams are decoding.
  bool may_read(int unread) const;

  void after_pass(int rows, double seconds);
  void after_round(double seconds) { owed_seconds_ -= seconds; }

 private:
  /// Shorter passes waste the device, and hold nobody up for long.
  static constexpr int kLeastRows = 1024;

  int most_rows_ = 2 * kLeastRows;
  double owed_seconds_ = 0;  // to the streams that are decoding
};

}  // namespace lode
