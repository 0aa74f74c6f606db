#include "server/query.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "engine/engine.hpp"
#include "engine/image_reader.hpp"
#include "server/errors.hpp"
#include "server/log_probabilities.hpp"
#include "text/tokenizer.hpp"

namespace lode {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr size_t kMaxStopTokens = 1024;
constexpr size_t kMaxTextTokens = 1'000'000;
constexpr size_t kSliceBytes = 64 << 10;

/// Fields of other servers that would change the answer, each with the value that asks for nothing.
constexpr auto kUnsupported = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"n", "1"},
    {"best_of", "1"},
    {"n_probs", "0"},
    {"prompt_logprobs", "null"},
    {"json_schema", "null"},
    {"grammar", R"("")"},
    {"guided_json", "null"},
    {"guided_regex", "null"},
    {"guided_choice", "null"},
    {"guided_grammar", "null"},
    {"structured_outputs", "null"},
    {"allowed_token_ids", "null"},
    {"bad_words", "[]"},
    {"min_tokens", "0"},
    {"use_beam_search", "false"},
    {"include_stop_str_in_output", "false"},
    {"truncate_prompt_tokens", "null"},
    {"typical_p", "1"},
    {"tfs_z", "1"},
    {"top_a", "0"},
    {"top_n_sigma", "-1"},
    {"mirostat", "0"},
    {"dynatemp_range", "0"},
    {"dry_multiplier", "0"},
    {"xtc_probability", "0"},
    {"lora", "[]"},
    {"chat_template", "null"},
    {"strata_mcp", "false"},
});

Token read_token(const Engine& engine, const Field& id) {
  return static_cast<Token>(id.integer(0, engine.tokenizer().size() - 1));
}

/// OpenAI's {"id": bias} or llama.cpp's [[id, bias]]. False, or -100, bans a token.
std::map<Token, float> read_logit_bias(const Engine& engine, const Field& field) {
  const auto bias = [](const Field& value) {
    const double number = value.is_false() ? -100 : value.number(-100, 100);
    return number == -100 ? -INFINITY : static_cast<float>(number);
  };
  std::map<Token, float> biases;
  if (field.is_list()) {
    for (const Field& entry : field.items()) {
      const std::vector<Field> pair = entry.items();
      if (pair.size() != 2) entry.mismatch("a token id and a bias");
      biases[read_token(engine, pair[0])] = bias(pair[1]);
    }
    return biases;
  }
  for (const auto& [key, value] : field.members()) {
    Token token = -1;
    const char* end = key.data() + key.size();
    const bool is_number = std::from_chars(key.data(), end, token).ptr == end;
    if (!is_number || token < 0 || token >= engine.tokenizer().size()) {
      field.mismatch(fmt::format("token ids below {} as keys", engine.tokenizer().size()));
    }
    biases[token] = bias(value);
  }
  return biases;
}

Sampling read_sampling(const Engine& engine, const Field& body, bool thinking) {
  Sampling sampling = engine.default_sampling(thinking);
  const auto read = [](const Field& field, float& value, double low, double high) {
    if (field) value = static_cast<float>(field.number(low, high));
  };
  read(body["temperature"], sampling.temperature, 0, 100);
  if (sampling.temperature == 0) sampling.presence_penalty = 0;
  read(body["top_p"], sampling.top_p, 0, 1);
  read(body["min_p"], sampling.min_p, 0, 1);
  read(body["presence_penalty"], sampling.presence_penalty, -2, 2);
  read(body["frequency_penalty"], sampling.frequency_penalty, -2, 2);
  read(body.any_of({"repetition_penalty", "repeat_penalty"}), sampling.repetition_penalty, 0.01,
       100);
  if (const Field top_k = body["top_k"]) sampling.top_k = std::max<int>(top_k.integer(-1), 0);
  if (const Field window = body.any_of({"penalty_last_n", "repeat_last_n"})) {
    sampling.penalty_window = static_cast<int>(window.integer(-1));
  }
  if (const Field field = body["seed"]) {
    const int64_t seed = field.integer(INT64_MIN, INT64_MAX);
    if (seed != -1) sampling.seed = seed;
  }
  sampling.logit_bias = read_logit_bias(engine, body["logit_bias"]);
  return sampling;
}

std::vector<std::string> read_stops(const Field& field) {
  const std::vector<Field> items = field.is_text() ? std::vector{field} : field.items();
  if (items.size() > kMaxStops) field.mismatch(fmt::format("at most {} strings", kMaxStops));
  std::vector<std::string> stops;
  for (const Field& item : items) {
    if (item.text().size() > kMaxStopBytes) {
      item.mismatch(fmt::format("at most {} bytes", kMaxStopBytes));
    }
    stops.push_back(item.text());
  }
  return stops;
}

/// Claude Code, Codex, OpenCode and Cline each recognise some part of this wording.
[[noreturn]] void refuse_overflow(size_t tokens, int context) {
  throw HttpError(400,
                  fmt::format("prompt is too long: {0} tokens > {1} maximum (the request exceeds "
                              "the context window; maximum context length is {1} tokens): "
                              "shorten it, or raise --max-context if the model reads more",
                              tokens, context),
                  "context_length_exceeded");
}

/// The tokens in a text, if a start of it has more than `limit` already.
std::optional<size_t> estimate_above(const Tokenizer& tokenizer, const MarkedText& text,
                                     size_t limit) {
  for (size_t end = 0, tokens = 0; end < text.size();) {
    const size_t begin = std::exchange(end, std::min(end + kSliceBytes, text.size()));
    tokens += tokenizer.encode(text.slice(begin, end)).size();
    if (tokens > limit) return tokens * text.size() / end;
  }
  return std::nullopt;
}

Query read_query(const Engine& engine, const Field& body, std::vector<Token> prompt, bool thinking,
                 std::span<const ImageFile> images = {}) {
  for (const auto& [name, neutral] : kUnsupported) body[name].forbid(neutral);
  const int context = engine.context_size();
  const size_t length = prompt.size() + engine.images().added_tokens(images);
  if (std::cmp_greater(length, context)) refuse_overflow(length, context);

  Query query;
  Request& request = query.request;
  request.images = engine.images().add(images, prompt);
  request.prompt = std::move(prompt);
  request.sampling = read_sampling(engine, body, thinking);
  request.max_tokens = context + 1 - static_cast<int>(request.prompt.size());
  const Field limit =
      body.any_of({"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"});
  if (limit && limit.integer(-1, INT64_MAX) > 0) {
    request.max_tokens = std::min<int64_t>(request.max_tokens, limit.integer(1, INT64_MAX));
  }
  request.stop_tokens = read_tokens(engine, body["stop_token_ids"]);
  if (request.stop_tokens.size() > kMaxStopTokens) {
    body["stop_token_ids"].mismatch(fmt::format("at most {} ids", kMaxStopTokens));
  }
  if (!body["ignore_eos"].flag_or(false)) {
    std::ranges::copy(engine.stop_tokens(), std::back_inserter(request.stop_tokens));
  }
  request.reuse_prefix = body["cache_prompt"].flag_or(true);
  request.checkpoints = request.reuse_prefix && body["strata_checkpoint"].flag_or(true);
  if (const Field prefix = body["strata_prefix"]) {
    if (const Field count = prefix["tokens"]) request.pinned_tokens = count.integer(0);
    if (const Field count = prefix["messages"]) request.pinned_messages = count.integer(0);
  }
  if (const Field slot = body["id_slot"])
    request.label = std::max<int>(slot.integer(-1, kLastSlot), 0);
  query.format.stops = read_stops(body.any_of({"stop", "stop_sequences"}));
  query.stream = body["stream"].flag_or(false);
  query.report_progress = body["return_progress"].flag_or(false);
  return query;
}

/// Without a cap, a large limit keeps a quarter of itself for the answer.
int read_thinking_budget(const Field& body, int max_tokens) {
  const Field cap = body.any_of({"reasoning_budget_tokens", "thinking_token_budget",
                                 "thinking_budget", "thinking_budget_tokens"});
  if (cap && cap.integer(-1) >= 0) return static_cast<int>(cap.integer());
  return max_tokens < 1024 ? max_tokens : max_tokens - std::max(max_tokens / 4, 512);
}

void constrain(const Engine& engine, const grammar::ReplyRules& rules, Query& query) {
  query.request.constraint = {grammar::compile(rules), &engine.token_index()};
  query.format.json = rules.schema.has_value();
  query.format.undeclared_tools = false;
}

}  // namespace

bool Conversation::ends_with_answer() const {
  return chat.messages.back().role == Role::kAssistant && chat.messages.back().tool_calls.empty();
}

void Conversation::continue_last_message() {
  answer_start = std::move(chat.messages.back().content);
  chat.messages.pop_back();
  chat.effort = Effort::kOff;
}

Prompt render_prompt(const Engine& engine, const Conversation& conversation) {
  Prompt prompt = engine.chat_template().render(conversation.chat);
  prompt.text += MarkedText::foreign(conversation.answer_start.value_or(""));
  return prompt;
}

std::vector<Token> encode_prompt(const Engine& engine, const MarkedText& text) {
  constexpr size_t kBytesPerToken = 8;  // which hardly any text that fits exceeds
  const size_t context = engine.context_size();
  if (text.size() > std::max(kSliceBytes, kBytesPerToken * context)) {
    // A cut adds a few tokens to the hundreds in a slice, so twice the context leaves no doubt.
    const auto tokens = estimate_above(engine.tokenizer(), text, 2 * context);
    if (tokens) refuse_overflow(*tokens, engine.context_size());
  }
  return engine.tokenizer().encode(text);
}

std::vector<Token> encode_text(const Engine& engine, const MarkedText& text) {
  if (text.size() > kMaxTextTokens) {
    if (const auto tokens = estimate_above(engine.tokenizer(), text, kMaxTextTokens)) {
      reject("expected a text of at most {} tokens, found about {}: send it in parts",
             kMaxTextTokens, *tokens);
    }
  }
  return engine.tokenizer().encode(text);
}

Query make_query(const Engine& engine, const Field& body, const Conversation& conversation) {
  const Prompt prompt = render_prompt(engine, conversation);
  Query query = read_query(engine, body, encode_prompt(engine, prompt.text), prompt.thinking,
                           conversation.chat.images());
  query.format.thinking = prompt.thinking;
  const int budget = read_thinking_budget(body, query.request.max_tokens);
  if (prompt.thinking) query.thinking_budget = budget;

  std::vector<Tool> offered = conversation.chat.tools;
  std::ranges::copy(conversation.deferred_tools, std::back_inserter(offered));
  const ToolChoice choice = read_tool_choice(body, std::move(offered));
  query.one_call = choice.one_call;
  query.format.tools = choice.tools;
  query.format.undeclared_tools = !choice.none && !conversation.deferred_tools.empty();
  if (const auto call = engine.tokenizer().find_added("<tool_call>"); call && choice.none) {
    query.request.sampling.logit_bias[*call] = -INFINITY;
  }

  const auto schema =
      conversation.schema ? conversation.schema : read_format(body["response_format"]);
  if (schema && conversation.answer_start) {
    body["messages"].unsupported("continuing an answer under a schema", "end with a user's turn");
  }
  if (schema || choice.must_call || choice.narrowed ||
      std::ranges::any_of(choice.tools, &Tool::strict)) {
    constrain(engine, {prompt.thinking, schema, choice.tools, choice.must_call, choice.one_call},
              query);
  }
  return query;
}

Query make_raw_query(const Engine& engine, const Field& body, std::vector<Token> prompt) {
  // The sampling for thinking is the one without a penalty, which suits plain text.
  Query query = read_query(engine, body, std::move(prompt), true);
  query.format.raw = true;
  if (const auto schema = read_format(body["response_format"])) {
    constrain(engine, {.schema = schema}, query);
  }
  return query;
}

std::vector<Token> read_tokens(const Engine& engine, const Field& list) {
  return list.integers(0, engine.tokenizer().size() - 1);
}

std::optional<int> read_alternatives(const Field& count, bool wanted) {
  const int alternatives = count ? static_cast<int>(count.integer(0, kMaxAlternatives)) : 0;
  return wanted || alternatives > 0 ? std::optional(alternatives) : std::nullopt;
}

}  // namespace lode
