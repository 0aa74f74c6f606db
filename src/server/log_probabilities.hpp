// The odds of an answer's tokens, and how OpenAI's protocols spell them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/odds.hpp"
#include "text/json.hpp"

namespace lode {

class Tokenizer;

/// The most alternatives that a request may ask for at each token.
inline constexpr int kMaxAlternatives = 20;

/// Odds with the tokens' bytes, which the tokenizer owns.
struct SpelledOdds {
  struct Entry {
    std::string_view bytes;
    float log_probability = 0;
  };

  SpelledOdds(const Odds& odds, const Tokenizer& tokenizer);

  Entry picked;
  std::vector<Entry> likeliest;
};

/// Takes from `waiting` the tokens in which `text` begins and ends, and those between. The ones
/// before them were markup, and are dropped. If the start of the text was in a token taken earlier,
/// all go with it.
std::vector<SpelledOdds> take_odds(std::vector<SpelledOdds>& waiting, std::string_view text);

/// The list that Chat Completions and Responses have.
Json to_json(std::span<const SpelledOdds> odds);

/// The columns that Completions has. `offset` counts characters, and is moved past these tokens.
Json to_columns(std::span<const SpelledOdds> odds, size_t& offset);

}  // namespace lode
