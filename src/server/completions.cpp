// Text without a template: OpenAI's Completions, and the tokenizer's two routes. The caller writes
// the whole prompt here, so added tokens in it are recognised.
#include <nlohmann/json.hpp>

#include "engine/engine.hpp"
#include "server/choice_writer.hpp"
#include "server/generation.hpp"
#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

/// Text or ids, either of them alone or as the only one of a batch.
std::vector<Token> read_prompt(const Engine& engine, const Field& prompt) {
  if (prompt.is_text()) return encode_prompt(engine, MarkedText(prompt.text()));
  const Field first = prompt.item(0);
  if (!first.is_text() && !first.is_list()) return read_tokens(engine, prompt);
  if (prompt.item(1)) prompt.unsupported("several prompts at once", "send a request for each");
  return read_prompt(engine, first);
}

class CompletionWriter : public ChoiceWriter {
 public:
  explicit CompletionWriter(const Field& body)
      : ChoiceWriter({"cmpl-", "text_completion", "text_completion"}, body) {}

  std::string add_text(const Reply& reply, const std::string& text) override {
    return chunk(reply, choice(reply, text, reply.latest_odds(), offset_));
  }

 private:
  Json whole_choice(const Reply& reply) const override {
    size_t offset = 0;
    return choice(reply, reply.text(Part::Kind::kAnswer), reply.odds(), offset);
  }

  static Json choice(const Reply& reply, const std::string& text, std::span<const SpelledOdds> odds,
                     size_t& offset) {
    return {{"text", text}, {"logprobs", reply.scored ? to_columns(odds, offset) : Json()}};
  }

  Json empty_choice() const override { return {{"text", ""}}; }

  size_t offset_ = 0;  ///< The characters in the stream so far
};

}  // namespace

void post_completions(const Exchange& exchange) {
  const Field& body = exchange.body;
  body["echo"].forbid("false");
  body["suffix"].forbid(R"("")");
  std::vector<Token> prompt = read_prompt(exchange.engine, body["prompt"]);
  if (prompt.empty()) body["prompt"].mismatch("some text or token ids");
  CompletionWriter writer(body);
  Query query = make_raw_query(exchange.engine, body, std::move(prompt));
  body["top_logprobs"].forbid("0");
  if (const Field count = body["logprobs"]; !count.is_false()) {
    query.request.alternatives = read_alternatives(count, static_cast<bool>(count));
  }
  answer(exchange, std::move(query), writer);
}

void post_tokenize(const Exchange& exchange) {
  const Tokenizer& tokenizer = exchange.engine.tokenizer();
  const std::string& text = exchange.body.any_of({"content", "prompt"}).text();
  const bool parse_special = exchange.body["parse_special"].flag_or(true);
  const bool with_pieces = exchange.body["with_pieces"].flag_or(false);

  Json tokens = Json::array();
  for (const Token token :
       encode_text(exchange.engine, parse_special ? MarkedText(text) : MarkedText::foreign(text))) {
    const std::string_view piece = tokenizer.piece(token);
    if (!with_pieces) {
      tokens.push_back(token);
    } else if (valid_prefix(piece) == piece.size()) {
      tokens.push_back({{"id", token}, {"piece", piece}});
    } else {
      tokens.push_back(
          {{"id", token}, {"piece", std::vector<uint8_t>(piece.begin(), piece.end())}});
    }
  }
  const size_t count = tokens.size();
  exchange.send({{"tokens", std::move(tokens)}, {"count", count}});
}

void post_detokenize(const Exchange& exchange) {
  const Field tokens = exchange.body["tokens"];
  if (!tokens) tokens.mismatch("a list of token ids");
  const std::string text = exchange.engine.tokenizer().decode(read_tokens(exchange.engine, tokens));
  exchange.send({{"content", text}, {"prompt", text}});
}

}  // namespace lode
