#include "text/grammar/automaton.hpp"

#include <algorithm>
#include <utility>

namespace lode::grammar {
namespace {

template <class T>
void make_set(std::vector<T>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace

size_t Automaton::Sets::Hash::operator()(const Threads& threads) const {
  uint64_t hash = 0;
  for (const auto& [node, left, callers] : threads) {
    for (const uint64_t part :
         {uint64_t{left.least} << 32 | left.most, static_cast<uint64_t>(node) << 32 | callers}) {
      hash = (hash ^ hash >> 29 ^ part) * 0x9E3779B97F4A7C15;
    }
  }
  return hash;
}

int32_t Automaton::Sets::number(const Threads& threads) {
  const auto [entry, is_new] = numbers_.try_emplace(threads, static_cast<int32_t>(size()));
  if (is_new) sets_.push_back(&entry->first);
  return entry->second;
}

Automaton::Automaton(const Grammar& grammar) : grammar_(grammar), last_visit_(grammar.size(), -1) {
  clear();
}

void Automaton::clear() {
  arrivals_ = {};
  callers_ = {};
  states_.assign(1, {});
  table_.assign(kRow, kDead);
  size_ = 0;
}

State Automaton::next(State state, std::string_view text) {
  for (const char byte : text) state = next(state, static_cast<uint8_t>(byte));
  return state;
}

/// Also fills the entries of the bytes around `byte` that the same threads take.
State Automaton::fill(State state, uint8_t byte) {
  int first = 0;
  int last = kRow - 1;
  moved_.clear();
  for (const Thread& thread : states_[state].waiting) {
    const Node& node = grammar_[thread.node];
    if (byte < node.bytes.first) {
      last = std::min(last, node.bytes.first - 1);
    } else if (byte > node.bytes.last) {
      first = std::max(first, node.bytes.last + 1);
    } else {
      first = std::max<int>(first, node.bytes.first);
      last = std::min<int>(last, node.bytes.last);
      moved_.push_back({node.next, thread.left, thread.callers});
    }
  }
  make_set(moved_);
  const State target = intern(moved_);
  std::fill_n(&table_[state * kRow + first], last - first + 1, target);
  return target;
}

State Automaton::intern(const Threads& threads) {
  if (exhausted()) return kDead;
  const State state = arrivals_.number(threads);
  if (std::cmp_equal(state, states_.size())) {
    states_.push_back(close(threads));
    table_.resize(table_.size() + kRow, kUnknown);
    size_ += kRow * sizeof(State);
  }
  return state;
}

/// Looks at the threads and `levels` - 1 of their callers, where the counts of characters are.
Automaton::Threads Automaton::drop_bounds(Threads threads, uint32_t reach, int levels) {
  for (auto& [node, left, callers] : threads) {
    if (left.most > reach) left = {std::min(left.least, reach + 1), Count::kUnbounded};
    if (levels > 1) callers = callers_.number(drop_bounds(callers_[callers], reach, levels - 1));
  }
  make_set(threads);
  return threads;
}

Automaton::Closure Automaton::close(Threads pending) {
  Closure closure;
  Threads calls;
  while (!pending.empty() && !exhausted()) {
    const Thread thread = pending.back();
    pending.pop_back();
    const auto& [at, left, callers] = thread;
    const Node& node = grammar_[at];
    if (at != kNever && is_first_visit(thread)) {
      switch (node.kind) {
        case Node::Kind::kByte:
          closure.waiting.push_back(thread);
          break;
        case Node::Kind::kFork:
          pending.push_back({node.next, left, callers});
          pending.push_back({node.other, left, callers});
          break;
        case Node::Kind::kCall:
          calls.push_back(thread);
          break;
        case Node::Kind::kCount:
          pending.push_back({node.next, node.count, callers});
          break;
        case Node::Kind::kTally:
          if (left.most > 0) pending.push_back({node.next, left.after(1), callers});
          break;
        case Node::Kind::kExit:
          if (left.least > 0) break;
          closure.accepts |= callers == 0;
          pending.insert(pending.end(), callers_[callers].begin(), callers_[callers].end());
          break;
      }
    }
    if (pending.empty()) enter_rules(calls, pending);
  }
  for (const Visit& visit : visits_) last_visit_[visit.thread.node] = -1;
  visits_.clear();
  return closure;
}

bool Automaton::is_first_visit(const Thread& thread) {
  int& last = last_visit_[thread.node];
  for (int visit = last; visit >= 0; visit = visits_[visit].earlier) {
    if (visits_[visit].thread == thread) return false;
    size_ += sizeof(Thread);
  }
  size_ += sizeof(Thread);
  visits_.push_back({thread, last});
  last = static_cast<int>(visits_.size() - 1);
  return true;
}

/// Starts one thread in each rule that `calls` name, and empties them.
void Automaton::enter_rules(Threads& calls, Threads& pending) {
  const auto rule_of = [&](const Thread& call) { return grammar_[call.node].other; };
  std::ranges::sort(calls, {}, rule_of);
  while (!calls.empty()) {
    const NodeId rule = rule_of(calls.back());
    Threads callers;
    for (; !calls.empty() && rule_of(calls.back()) == rule; calls.pop_back()) {
      callers.push_back(calls.back());
      callers.back().node = grammar_[calls.back().node].next;
    }
    make_set(callers);
    pending.push_back({rule, {}, callers_.number(callers)});
  }
}

State Automaton::keep_only(State kept) {
  Threads threads = arrivals_[kept];
  const Sets old = std::move(callers_);
  clear();

  // A set of callers names only sets with lower numbers. Their order is kept, so sets stay sorted.
  std::vector<int32_t> numbers(old.size());
  const auto mark = [&](const Threads& set) {
    for (const Thread& thread : set) numbers[thread.callers] = thread.callers;
  };
  const auto renumber = [&](Threads set) {
    for (Thread& thread : set) thread.callers = numbers[thread.callers];
    return set;
  };
  mark(threads);
  for (auto set = static_cast<int32_t>(old.size() - 1); set > 0; --set) {
    if (numbers[set] != 0) mark(old[set]);
  }
  for (int32_t& number : numbers) {
    if (number != 0) number = callers_.number(renumber(old[number]));
  }
  return intern(renumber(std::move(threads)));
}

}  // namespace lode::grammar
