// Shares the pages of the KV cache among requests that do not know how long they will become.
#pragma once

#include <vector>

namespace lode {

/// The banker's algorithm. Pages are granted only while there is an order in which every request
/// could still reach its limit, so none ever runs out, and one of them can always go on. A request
/// that may fill a whole context thus keeps others from no more than it must.
class PageLedger {
 public:
  struct Claim {
    int granted = 0;
    int most = 0;  // that it will ever ask for
  };

  PageLedger(int slots, int pages) : pages_(pages), claims_(slots) {}

  bool admits(Claim claim) const;
  /// `claim` must be one that is admitted.
  void open(int slot, Claim claim) { claims_[slot] = claim; }
  void close(int slot) { claims_[slot] = {}; }

  /// Raises a slot's grant to `pages`, or to its limit if that is less. False if it has to wait.
  bool grant(int slot, int pages);

 private:
  bool is_safe(std::vector<Claim> claims) const;

  int pages_;
  std::vector<Claim> claims_;
};

}  // namespace lode
