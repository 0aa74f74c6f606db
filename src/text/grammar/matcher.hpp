// Follows an answer through its grammar, and says which tokens may come next.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/token_mask.hpp"
#include "text/grammar/automaton.hpp"
#include "text/grammar/constraint.hpp"
#include "text/grammar/token_index.hpp"

namespace lode::grammar {

class Matcher {
 public:
  /// `stops` are allowed where the text may end. Both arguments must outlive this.
  Matcher(const Constraint& constraint, std::span<const Token> stops);

  /// The mask for the next token, and the one after each of `drafts` before the first that is
  /// forbidden or ends the text.
  std::vector<std::shared_ptr<const TokenMask>> masks(std::span<const Token> drafts = {});

  /// Moves past a token that its mask allowed, and that is not a stop.
  void advance(Token token);

  /// Whether the text could be read in too many ways to follow. The masks then allow nothing.
  bool exhausted() const { return automaton_.exhausted(); }

 private:
  /// What one plain character does to a state.
  struct Step {
    Alphabet taken;    ///< Letters with a character that may follow
    Alphabet refused;  ///< and with one that may not
    std::vector<State> reached;
  };

  void advance(std::string_view text);
  std::shared_ptr<const TokenMask> mask_of(State state);
  const TokenMask& plain_mask_of(State state);
  std::optional<int> plain_room(State state, const Alphabet& alphabet);
  const TokenMask& plain_up_to(int characters, const Alphabet& alphabet);
  const Step& after_plain_character(State state);

  const TokenIndex& tokens_;
  std::span<const Token> stops_;
  Automaton automaton_;
  State state_;
  std::unordered_map<State, std::shared_ptr<const TokenMask>> masks_;
  std::unordered_map<State, Step> after_plain_;
  std::unordered_map<Alphabet, std::vector<TokenMask>> by_alphabet_;  ///< TokenIndex::plain_within
  State walked_state_ = kDead;  ///< For which the plain tokens were last walked
  TokenMask walked_{0};
};

}  // namespace lode::grammar
