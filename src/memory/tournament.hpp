#pragma once

#include <limits>
#include <vector>

namespace lode {

/// Finds the least of a row of values, any of which may change, in logarithmic time.
class Tournament {
 public:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  struct Entry {
    double value = kInfinity;
    int index = 0;
  };

  /// All values start as infinity.
  explicit Tournament(int size = 0) : size_(size), nodes_(2 * static_cast<size_t>(size)) {}

  void set(int index, double value) {
    Entry winner{value, index};
    for (int node = size_ + index; node > 1; node /= 2) {
      nodes_[node] = winner;
      winner = lesser(winner, nodes_[node ^ 1]);
    }
    nodes_[1] = winner;
  }

  /// Among the indices from `first` on. Infinity if there are none.
  Entry least(int first) const {
    if (first == 0 && size_ > 0) return nodes_[1];
    Entry winner;
    for (int from = size_ + first, to = 2 * size_; from < to; from /= 2, to /= 2) {
      if (from % 2 == 1) winner = lesser(winner, nodes_[from++]);
      if (to % 2 == 1) winner = lesser(winner, nodes_[--to]);
    }
    return winner;
  }

 private:
  static Entry lesser(Entry a, Entry b) { return b.value < a.value ? b : a; }

  int size_;
  std::vector<Entry> nodes_;  // node n holds the lesser of 2n and 2n+1; the row is the second half
};

}  // namespace lode
