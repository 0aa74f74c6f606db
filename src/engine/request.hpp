// What is asked of the engine, and what it answers.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <vector>

#include "base/portable.hpp"
#include "engine/odds.hpp"
#include "model/image.hpp"
#include "text/grammar/constraint.hpp"

namespace lode {

/// How tokens are picked; ops/sampling.hpp has the rule. The defaults are greedy.
struct Sampling {
  float temperature = 0;
  int top_k = 0;  // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  std::optional<uint64_t> seed;  // drawn at random if absent

  // Penalties look at the last `penalty_window` tokens of the answer, or all of it if that is -1.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  int penalty_window = 64;
  std::map<Token, float> logit_bias;  // -inf bans a token
};

/// What a token of an answer means for its end.
enum class Verdict : uint8_t {
  kSettled,  // the answer's text so far stays as it is
  kOpen,     // its end may yet be cut off, as the start of a stop string
  kLast,
};

struct Request {
  std::vector<Token> prompt;
  Sampling sampling;
  std::optional<grammar::Constraint> constraint{};  // with Engine::token_index()
  int max_tokens = 0;  // 0, or more than there is room for, means the rest of the context
  std::vector<Token> stop_tokens;  // usually Engine::stop_tokens()
  bool reuse_prefix = true;  // whether it resumes from the conversation cache, and may add to it
  bool checkpoints = true;   // whether it adds to the cache
  // Lasting checkpoints that it asks for, after so many tokens and so many messages; 0 for none.
  int pinned_tokens = 0;
  int pinned_messages = 0;
  int label = 0;  // by which its conversation can be saved to a file

  /// The prompt's last tokens that are this answer's start, and so count for its penalties.
  int answered = 0;
  /// Asks for each token's Odds, with so many alternatives.
  std::optional<int> alternatives{};
  /// Sees the answer's tokens in turn. Unlike a listener it runs on the engine's thread, so nothing
  /// is read beyond the last. It must be quick.
  std::function<Verdict(Token)> judge{};

  /// Those whose ids stand in the prompt. An ImageReader puts them there.
  std::vector<PlacedImage> images{};
};

struct PromptProgress {
  int total = 0;
  int cached = 0;
  int processed = 0;  // the cached ones included
  double seconds = 0;
};

/// Follows a request. The functions are optional, and run on the thread that called `generate`, so
/// a slow listener never holds up the engine.
struct Listener {
  /// Gets each token of the answer, but no stop token. Returning false cancels the request.
  std::function<bool(Token)> on_token;
  /// Comes before each `on_token`, if the request asks for it.
  std::function<void(const Odds&)> on_odds;
  /// Called after each pass over a part of the prompt. Returning false cancels the request.
  std::function<bool(const PromptProgress&)> on_progress;
  /// Cancels the request from any thread, even while it waits for its turn.
  std::stop_token cancel;
};

enum class Finish : uint8_t {
  kStop,    // a stop token was picked, or Request::judge said so
  kLength,  // `max_tokens` or the end of the context was reached
  kCancelled,
};

using Moment = std::chrono::steady_clock::time_point;

inline double seconds_between(Moment from, Moment to) {
  return std::chrono::duration<double>(to - from).count();
}

/// One pass that yielded tokens: the prompt's last, or a decode round.
struct Round {
  Moment end;
  int tokens = 0;
};

struct Timings {
  Moment start;  // when the request's turn came
  int cached_tokens = 0;
  /// The first token at which the prompt differs from the most similar cached one, if it does.
  std::optional<int> differs_at;
  int prompt_tokens = 0;      // read afresh
  double prompt_seconds = 0;  // up to the first generated token
  double decode_seconds = 0;  // from there on
  int drafted = 0;
  int drafts_accepted = 0;
  std::vector<Round> rounds;
};

struct Completion {
  std::vector<Token> tokens;  // those that `on_token` was given
  Finish finish = Finish::kStop;
  Timings timings;
};

}  // namespace lode
