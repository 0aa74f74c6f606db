#include "text/grammar/matcher.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/grammar/token_index.hpp"
#include "text/tokenizer.hpp"

namespace lode::grammar {
namespace {

// Counted strings and deep nesting make new states for as long as an answer lasts, so both caches
// start afresh when they pass these.
constexpr size_t kKeptMasks = 128;
constexpr size_t kKeptStateBytes = Automaton::kMaxBytes / 16;

void insert(std::vector<State>& states, State state) {
  if (std::ranges::find(states, state) == states.end()) states.push_back(state);
}

}  // namespace

Matcher::Matcher(const Constraint& constraint, std::span<const Token> stops)
    : tokens_(*constraint.tokens),
      stops_(stops),
      automaton_(*constraint.grammar),
      state_(automaton_.start()) {
  for (const char& byte : constraint.written) advance({&byte, 1});
}

std::vector<std::shared_ptr<const TokenMask>> Matcher::masks(std::span<const Token> drafts) {
  State state = state_;
  std::vector masks{mask_of(state)};
  for (const Token draft : drafts) {
    if (!masks.back()->allows(draft) || std::ranges::count(stops_, draft) > 0) break;
    state = automaton_.next(state, tokens_.tokenizer().piece(draft));
    masks.push_back(mask_of(state));
  }
  return masks;
}

void Matcher::advance(Token token) { advance(tokens_.tokenizer().piece(token)); }

void Matcher::advance(std::string_view text) {
  state_ = automaton_.next(state_, text);
  if (exhausted()) return;
  if (state_ == kDead) fail("expected text that the grammar allows, found \"{}\"", text);
  if (automaton_.size() > kKeptStateBytes) {
    state_ = automaton_.keep_only(state_);
    masks_.clear();
    after_plain_.clear();
    walked_state_ = kDead;
  }
}

std::shared_ptr<const TokenMask> Matcher::mask_of(State state) {
  const size_t longest = std::max(tokens_.others().longest(), tokens_.plain().longest());
  state = automaton_.within(state, static_cast<uint32_t>(longest));
  if (const auto known = masks_.find(state); known != masks_.end()) return known->second;
  if (masks_.size() == kKeptMasks) masks_.clear();

  const auto mask = std::make_shared<TokenMask>(plain_mask_of(state));
  tokens_.others().allow(automaton_, state, *mask);
  if (automaton_.accepts(state)) {
    for (const Token stop : stops_) mask->allow(stop);
  }
  if (exhausted()) *mask = tokens_.plain_up_to(0);
  return masks_[state] = mask;
}

const TokenMask& Matcher::plain_mask_of(State state) {
  state = automaton_.within(state, TokenIndex::kLongestPlain);
  if (const std::optional<int> room = plain_room(state)) return tokens_.plain_up_to(*room);
  if (state != walked_state_) {
    walked_ = tokens_.plain_up_to(0);
    tokens_.plain().allow(automaton_, state, walked_);
    walked_state_ = state;
  }
  return walked_;
}

/// The n for which a plain token may follow exactly if it has at most n characters, if there is
/// one.
std::optional<int> Matcher::plain_room(State state) {
  constexpr size_t kMostStates = 64;  // beyond which the trie is the quicker way
  std::vector<State> reached{state};
  for (int length = 0; length < TokenIndex::kLongestPlain; ++length) {
    std::vector<State> further;
    for (const State from : reached) {
      for (const State to : after_plain_character(from)) insert(further, to);
    }
    if (further == std::vector{kDead}) return length;
    if (std::ranges::count(further, kDead) > 0 || further.size() > kMostStates) return std::nullopt;
    if (further == reached) break;
    reached = std::move(further);
  }
  return TokenIndex::kLongestPlain;
}

const std::vector<State>& Matcher::after_plain_character(State state) {
  if (const auto known = after_plain_.find(state); known != after_plain_.end()) {
    return known->second;
  }
  std::vector<State> all;
  std::vector<State> reached;
  std::vector<State> further;
  for (const std::vector<ByteRange>& spelling : tokens_.plain_characters()) {
    reached = {state};
    for (const auto [first, last] : spelling) {
      further.clear();
      for (const State from : reached) {
        for (int byte = first; byte <= last; ++byte) {
          const State to = automaton_.next(from, static_cast<uint8_t>(byte));
          if (further.empty() || to != further.back()) insert(further, to);
        }
      }
      std::swap(reached, further);
    }
    for (const State to : reached) insert(all, to);
  }
  return after_plain_[state] = std::move(all);
}

}  // namespace lode::grammar
