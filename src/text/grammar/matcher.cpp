#include "text/grammar/matcher.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/tokenizer.hpp"

namespace lode::grammar {
namespace {

// Counted strings and deep nesting make new states for as long as an answer lasts, so both caches
// start afresh when they pass these.
constexpr size_t kKeptMasks = 128;
constexpr size_t kKeptStateBytes = Automaton::kMaxBytes / 16;
constexpr size_t kKeptAlphabets = 16;
/// With fewer letters than this, the trie rules out nearly everything at once.
constexpr size_t kWideAlphabet = 16;

void insert(std::vector<State>& states, State state) {
  if (!std::ranges::contains(states, state)) states.push_back(state);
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
    if (!masks.back()->allows(draft) || std::ranges::contains(stops_, draft)) break;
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
  const Alphabet alphabet = after_plain_character(state).taken;
  if (alphabet.count() >= kWideAlphabet) {
    if (const std::optional<int> room = plain_room(state, alphabet))
      return plain_up_to(*room, alphabet);
  }
  if (state != walked_state_) {
    walked_ = tokens_.plain_up_to(0);
    tokens_.plain().allow(automaton_, state, walked_);
    walked_state_ = state;
  }
  return walked_;
}

const TokenMask& Matcher::plain_up_to(int characters, const Alphabet& alphabet) {
  if ((tokens_.plain_alphabet() & ~alphabet).none()) return tokens_.plain_up_to(characters);
  if (!by_alphabet_.contains(alphabet)) {
    if (by_alphabet_.size() == kKeptAlphabets) by_alphabet_.clear();
    by_alphabet_[alphabet] = tokens_.plain_within(alphabet);
  }
  return by_alphabet_[alphabet][characters];
}

/// The n for which a plain token may follow exactly if it has at most n characters, all of them in
/// `alphabet`, if there is one.
std::optional<int> Matcher::plain_room(State state, const Alphabet& alphabet) {
  constexpr size_t kMostStates = 64;  // beyond which the trie is the quicker way
  std::vector<State> reached{state};
  for (int length = 0; length < TokenIndex::kLongestPlain; ++length) {
    Step all;
    for (const State from : reached) {
      const Step& step = after_plain_character(from);
      all.taken |= step.taken;
      all.refused |= step.refused;
      for (const State to : step.reached) insert(all.reached, to);
    }
    if (all.taken.none()) return length;
    if (all.taken != alphabet || (all.refused & alphabet).any() ||
        all.reached.size() > kMostStates) {
      return std::nullopt;
    }
    if (all.reached == reached) break;
    reached = std::move(all.reached);
  }
  return TokenIndex::kLongestPlain;
}

const Matcher::Step& Matcher::after_plain_character(State state) {
  if (const auto known = after_plain_.find(state); known != after_plain_.end()) {
    return known->second;
  }
  Step step;
  const auto note = [&](size_t letter, State to) {
    (to == kDead ? step.refused : step.taken).set(letter);
    if (to != kDead) insert(step.reached, to);
  };
  std::vector<State> reached;
  std::vector<State> further;
  for (const std::vector<ByteRange>& spelling : tokens_.plain_characters()) {
    const ByteRange lead = spelling.front();
    if (spelling.size() == 1) {
      for (uint8_t byte = lead.first; byte <= lead.last; ++byte)
        note(byte, automaton_.next(state, byte));
      continue;
    }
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
    for (const State to : reached) note(letter_of(lead.first), to);
  }
  return after_plain_[state] = std::move(step);
}

}  // namespace lode::grammar
