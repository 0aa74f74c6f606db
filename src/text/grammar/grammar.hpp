// A language of bytes, as a graph whose rules may call each other.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

namespace lode::grammar {

using NodeId = int32_t;

inline constexpr NodeId kNever = 0;   ///< Matches nothing
inline constexpr NodeId kReturn = 1;  ///< Ends a rule, or outside of any the text

inline constexpr size_t kMaxNodes = 500'000;

/// How many times something may occur.
struct Count {
  static constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();

  uint32_t least = 0;
  uint32_t most = kUnbounded;

  /// What is left when `taken`, which is no more than `most`, have occurred.
  Count after(uint32_t taken) const {
    return {least > taken ? least - taken : 0, most == kUnbounded ? most : most - taken};
  }
  auto operator<=>(const Count&) const = default;
};

struct ByteRange {
  uint8_t first = 0;
  uint8_t last = 0;
};

/// Each call of a rule counts down what is left, so a bound costs the same whatever its size.
struct Node {
  enum class Kind : uint8_t {
    kByte,   ///< Takes one of `bytes`
    kFork,   ///< Goes on at `next` and at `other`
    kCall,   ///< Matches the rule that starts at `other`
    kCount,  ///< Sets what is left to `count`
    kTally,  ///< Counts one off, if one is left
    kExit,   ///< Ends the rule, unless more are needed
  };

  Kind kind = Kind::kFork;
  ByteRange bytes{};
  NodeId next = kNever;
  NodeId other = kNever;
  Count count{};
};

/// Is built from the end: a function takes the node that follows, and returns the one to start at.
/// A rule is any node whose paths end in a return. None may call itself before it takes a byte.
class Grammar {
 public:
  Grammar();

  NodeId byte(ByteRange range, NodeId next);
  NodeId literal(std::string_view text, NodeId next);
  NodeId either(NodeId one, NodeId other);
  NodeId call(NodeId rule, NodeId next);
  /// `rule` must not match the empty text.
  NodeId repeat(NodeId rule, Count count, NodeId next);

  /// `rule`, on paths through `count` tallies. It must be able to return wherever it can tally.
  NodeId counted(Count count, NodeId rule);
  NodeId tally(NodeId next);

  /// A node to refer to before `define` says what it matches, which makes loops.
  NodeId declare();
  void define(NodeId declared, NodeId node) { nodes_[declared].next = node; }

  /// Cuts off every path that cannot reach a return, so that whatever has matched so far can be
  /// completed. Afterwards `matches_nothing` is exact.
  void finish(NodeId start);
  bool matches_nothing(NodeId node) const {
    return nodes_[node].kind == Node::Kind::kFork && nodes_[node].next == kNever &&
           nodes_[node].other == kNever;
  }

  NodeId start() const { return start_; }
  size_t size() const { return nodes_.size(); }
  const Node& operator[](NodeId node) const { return nodes_[node]; }

 private:
  /// Throws an InputError beyond kMaxNodes.
  NodeId add(const Node& node);

  std::vector<Node> nodes_;
  NodeId start_ = kNever;
};

}  // namespace lode::grammar
