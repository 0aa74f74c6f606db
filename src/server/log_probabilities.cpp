#include "server/log_probabilities.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

/// What OpenAI sends for a token that cannot occur, since JSON has no infinity.
constexpr float kImpossible = -9999;

Json to_json(const SpelledOdds::Entry& entry) {
  return {{"token", entry.bytes},
          {"logprob", entry.log_probability},
          {"bytes", std::vector<uint8_t>(entry.bytes.begin(), entry.bytes.end())}};
}

}  // namespace

SpelledOdds::SpelledOdds(const Odds& odds, const Tokenizer& tokenizer) {
  const auto spell = [&](const Odds::Entry& entry) {
    return Entry{tokenizer.piece(entry.token), std::max(entry.log_probability, kImpossible)};
  };
  picked = spell(odds.picked);
  std::ranges::transform(odds.likeliest, std::back_inserter(likeliest), spell);
}

std::vector<SpelledOdds> take_odds(std::vector<SpelledOdds>& waiting, std::string_view text) {
  std::string written;
  for (const SpelledOdds& odds : waiting) written += odds.picked.bytes;
  const size_t begin = written.find(text);
  if (begin == std::string::npos) return std::exchange(waiting, {});

  std::vector<SpelledOdds> taken;
  auto next = waiting.begin();
  for (size_t end = 0; end < begin + text.size(); ++next) {
    end += next->picked.bytes.size();
    if (end > begin) taken.push_back(std::move(*next));
  }
  waiting.erase(waiting.begin(), next);
  return taken;
}

Json to_json(std::span<const SpelledOdds> odds) {
  Json list = Json::array();
  for (const auto& [picked, likeliest] : odds) {
    Json& alternatives = list.emplace_back(to_json(picked))["top_logprobs"] = Json::array();
    for (const SpelledOdds::Entry& entry : likeliest) alternatives.push_back(to_json(entry));
  }
  return list;
}

Json to_columns(std::span<const SpelledOdds> odds, size_t& offset) {
  Json columns;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    columns[name] = Json::array();
  }
  for (const auto& [picked, likeliest] : odds) {
    columns["tokens"].push_back(picked.bytes);
    columns["token_logprobs"].push_back(picked.log_probability);
    Json& alternatives = columns["top_logprobs"].emplace_back(Json::object());
    for (const auto& [bytes, log_probability] : likeliest) {
      alternatives.emplace(repair_utf8(bytes), log_probability);
    }
    columns["text_offset"].push_back(offset);
    offset += std::ranges::count_if(picked.bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
  }
  return columns;
}

}  // namespace lode
