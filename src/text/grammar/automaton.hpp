// A grammar as a table from a state and a byte to a state, filled in as it is used.
#pragma once

#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/grammar/grammar.hpp"

namespace lode::grammar {

using State = int32_t;

/// After a text that nothing can complete.
inline constexpr State kDead = 0;

/// A state is the set of all ways to read the text so far. Those that call a rule at the same byte
/// share one way through it, so alternatives that begin alike do not multiply as they nest.
class Automaton {
 public:
  static constexpr size_t kMaxBytes = 64 << 20;

  /// `grammar` must be finished, and outlive this.
  explicit Automaton(const Grammar& grammar);

  State start() { return intern({{.node = grammar_.start()}}); }

  State next(State state, uint8_t byte) {
    const State known = table_[state * kRow + byte];
    return known == kUnknown ? fill(state, byte) : known;
  }
  State next(State state, std::string_view text);

  /// Whether the text may end here.
  bool accepts(State state) const { return states_[state].accepts; }

  /// A state that takes the same texts of up to `reach` characters, and accepts alike. Bounds
  /// further off than that are dropped, so all states in the midst of a long count give the same.
  State within(State state, uint32_t reach) {
    return intern(drop_bounds(arrivals_[state], reach, 2));
  }

  /// Roughly the bytes that the states take, and that were read to make them.
  size_t size() const { return size_; }
  /// Whether it has given up, after which its answers mean nothing.
  bool exhausted() const { return size_ > kMaxBytes; }
  /// Forgets every state but `kept`, and returns its new number.
  State keep_only(State kept);

 private:
  static constexpr size_t kRow = 256;
  static constexpr State kUnknown = -1;

  /// One way to read the text.
  struct Thread {
    NodeId node = kNever;
    Count left{};
    int32_t callers = 0;  ///< In `callers_`: the threads that go on when the rule returns

    auto operator<=>(const Thread&) const = default;
  };
  using Threads = std::vector<Thread>;

  /// Numbers sorted sets of threads in the order of their arrival. The empty set is 0.
  class Sets {
   public:
    Sets() { number({}); }
    int32_t number(const Threads& threads);
    const Threads& operator[](int32_t number) const { return *sets_[number]; }
    size_t size() const { return sets_.size(); }

   private:
    struct Hash {
      size_t operator()(const Threads& threads) const;
    };
    std::unordered_map<Threads, int32_t, Hash> numbers_;
    std::vector<const Threads*> sets_;
  };

  /// Where the threads of a state come to rest.
  struct Closure {
    Threads waiting;  ///< At nodes that take a byte
    bool accepts = false;
  };

  struct Visit {
    Thread thread;
    int earlier;  ///< The visit before it to the same node, or -1
  };

  void clear();
  State fill(State state, uint8_t byte);
  State intern(const Threads& threads);
  Threads drop_bounds(Threads threads, uint32_t reach, int levels);
  Closure close(Threads pending);
  bool is_first_visit(const Thread& thread);
  void enter_rules(Threads& calls, Threads& pending);

  const Grammar& grammar_;
  Sets arrivals_;  ///< For each state, its threads just after the last byte
  Sets callers_;
  std::vector<Closure> states_;
  std::vector<State> table_;  ///< [state, byte]
  size_t size_ = 0;

  Threads moved_;                ///< Scratch of `fill`
  std::vector<Visit> visits_;    ///< Scratch of `close`
  std::vector<int> last_visit_;  ///< For each node
};

}  // namespace lode::grammar
