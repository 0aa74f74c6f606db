#include "text/grammar/grammar.hpp"

#include "base/error.hpp"

namespace lode::grammar {

using Kind = Node::Kind;

Grammar::Grammar() : nodes_{{}, {.kind = Kind::kExit}} {}

NodeId Grammar::add(const Node& node) {
  if (nodes_.size() == kMaxNodes) {
    reject(
        "expected schemas that make a grammar of at most {} nodes, found more; send fewer or "
        "smaller ones",
        kMaxNodes);
  }
  nodes_.push_back(node);
  return static_cast<NodeId>(nodes_.size() - 1);
}

NodeId Grammar::byte(ByteRange range, NodeId next) {
  return next == kNever ? kNever : add({.kind = Kind::kByte, .bytes = range, .next = next});
}

NodeId Grammar::literal(std::string_view text, NodeId next) {
  for (; !text.empty(); text.remove_suffix(1)) {
    const auto last = static_cast<uint8_t>(text.back());
    next = byte({last, last}, next);
  }
  return next;
}

NodeId Grammar::either(NodeId one, NodeId other) {
  if (one == kNever || other == kNever) return one == kNever ? other : one;
  return add({.next = one, .other = other});
}

NodeId Grammar::call(NodeId rule, NodeId next) {
  return add({.kind = Kind::kCall, .next = next, .other = rule});
}

NodeId Grammar::repeat(NodeId rule, Count count, NodeId next) {
  if (count.least > count.most) return kNever;
  if (count.most == 0) return next;
  // The first call stands outside the loop, where `finish` sees that there is no way around it.
  const NodeId loop = declare();
  define(loop, either(kReturn, tally(call(rule, loop))));
  const NodeId rest = call(counted(count.after(1), loop), next);
  return either(call(rule, rest), count.least == 0 ? next : kNever);
}

NodeId Grammar::counted(Count count, NodeId rule) {
  return count.least > count.most ? kNever
                                  : add({.kind = Kind::kCount, .next = rule, .count = count});
}

NodeId Grammar::tally(NodeId next) { return add({.kind = Kind::kTally, .next = next}); }

NodeId Grammar::declare() { return add({}); }

void Grammar::finish(NodeId start) {
  start_ = start;
  // Edge 2n is node n's `next` and 2n + 1 its `other`. The edges into a node form a chain.
  constexpr int kNone = -1;
  std::vector<int> first_edge(size(), kNone);
  std::vector<int> next_edge;
  std::vector<int> missing;  // how many more of a node's edges must lead to a return
  std::vector<NodeId> found;
  for (const Node& node : nodes_) {
    for (const NodeId target : {node.next, node.other}) {
      next_edge.push_back(first_edge[target]);
      first_edge[target] = static_cast<int>(next_edge.size() - 1);
    }
    if (node.kind == Kind::kExit) found.push_back(static_cast<NodeId>(missing.size()));
    missing.push_back(node.kind == Kind::kExit ? 0 : node.kind == Kind::kCall ? 2 : 1);
  }
  while (!found.empty()) {
    const NodeId node = found.back();
    found.pop_back();
    for (int edge = first_edge[node]; edge != kNone; edge = next_edge[edge]) {
      if (--missing[edge / 2] == 0) found.push_back(edge / 2);
    }
  }
  for (size_t node = 0; node < size(); ++node) {
    if (missing[node] > 0) nodes_[node] = {};
  }
}

}  // namespace lode::grammar
