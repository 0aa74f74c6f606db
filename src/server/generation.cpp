#include "server/generation.hpp"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/log.hpp"
#include "engine/device_health.hpp"
#include "engine/engine.hpp"
#include "text/tokenizer.hpp"

namespace lode {
namespace {

// What Lode writes in the model's place to end its thinking.
constexpr std::string_view kWrapUp = "\n\nMy time for thinking is up, so I will answer now.";
constexpr std::string_view kThinkingEnd = "\n</think>\n\n";

Reply begin_reply(const Exchange& exchange, const Query& query) {
  Reply reply;
  reply.id = random_id();
  reply.model = exchange.options.model_name;
  reply.created = std::time(nullptr);
  reply.prompt_tokens = static_cast<int>(query.request.prompt.size());
  reply.scored = query.request.alternatives.has_value();
  return reply;
}

class Generation {
 public:
  Generation(const Exchange& exchange, Query query, ReplyWriter& writer)
      : exchange_(exchange),
        tokenizer_(exchange.engine.tokenizer()),
        query_(std::move(query)),
        writer_(writer),
        parser_(query_.format),
        reply_(begin_reply(exchange, query_)),
        entry_(std::in_place, exchange.activity, reply_),
        limit_(query_.request.max_tokens) {}

  void send_whole() {
    run();
    exchange_.send(writer_.whole(reply_));
  }

  void send_events() {
    Responder& responder = exchange_.responder;
    responder.begin_events(writer_.heartbeat(reply_));
    responder.write(writer_.begin(reply_));
    try {
      run();
      responder.write(writer_.end(reply_));
    } catch (const std::exception&) {
      responder.write(writer_.fail(reply_, HttpError::current()));
    }
  }

 private:
  int room() const { return limit_ - reply_.output_tokens; }

  /// The engine is stopped exactly at the thinking budget, and not cancelled when it passes, so
  /// that its state is one that the rest of the reply can go on from.
  void run() {
    Finish finish = generate(std::min(query_.thinking_budget, room()));
    if (finish == Finish::kLength && room() > 0) {
      if (parser_.thinking()) take(parser_.finish(true));  // It may have held back a </think>
      if (parser_.thinking()) insert(std::string(kWrapUp).append(kThinkingEnd));
      finish = generate(room());
    }
    take(parser_.finish(finish != Finish::kStop));
    if (finish == Finish::kStop && parser_.thinking()) {  // The answer would be empty
      insert(kThinkingEnd);
      finish = generate(room());
      take(parser_.finish(finish != Finish::kStop));
    }
    end_reply(finish);
  }

  Finish generate(int max_tokens) {
    if (max_tokens == 0) return Finish::kLength;
    const bool first = !std::exchange(has_run_, true);
    Listener listener;
    listener.cancel = exchange_.request.cancel;
    listener.on_token = [this](Token token) { return take(token); };
    listener.on_odds = [this](const Odds& odds) {
      if (!parser_.thinking()) waiting_odds_.emplace_back(odds, tokenizer_);
    };
    if (first && query_.stream && query_.report_progress) {
      listener.on_progress = [this](const PromptProgress& progress) {
        exchange_.responder.write(writer_.progress(reply_, progress));
        return true;
      };
    }
    Request request = continuation(max_tokens);
    request.reuse_prefix |= !first;
    const Completion completion = exchange_.engine.generate(request, listener);
    add_timings(completion.timings, first);
    if (listener.cancel.stop_requested()) {
      log_info("{}: cancelled after {} tokens", exchange_.request.path, reply_.output_tokens);
      exchange_.engine.health().require();
      throw HttpError(503, "the server is stopping; send the request again when it is back");
    }
    return has_enough() ? Finish::kCancelled : completion.finish;
  }

  /// The query's request, going on from the reply so far.
  Request continuation(int max_tokens) const {
    Request request = query_.request;
    request.prompt.append_range(tokens_);
    request.answered = static_cast<int>(tokens_.size());
    request.max_tokens = max_tokens;
    if (request.constraint) {
      for (const Token token : tokens_) request.constraint->written += tokenizer_.piece(token);
    }
    if (!query_.format.stops.empty()) {  // The engine runs ahead of `parser_`, so it gets its own
      const auto watcher = std::make_shared<ReplyParser>(query_.format);
      request.judge = [watcher, &tokenizer = tokenizer_](Token token) {
        watcher->push(tokenizer.piece(token));
        if (watcher->stopped_by()) return Verdict::kLast;
        return watcher->may_be_cut() ? Verdict::kOpen : Verdict::kSettled;
      };
      std::ranges::for_each(tokens_, request.judge);
    }
    return request;
  }

  void add_timings(const Timings& more, bool first) {
    Timings& total = reply_.timings;
    if (first) {
      total = more;
      return;
    }
    total.decode_seconds += more.prompt_seconds + more.decode_seconds;
    total.drafted += more.drafted;
    total.drafts_accepted += more.drafts_accepted;
  }

  /// Adds text to the reply as if the model had written it, as far as there is room.
  void insert(std::string_view text) {
    for (const Token token : tokenizer_.encode(text)) {
      if (room() > 0) take(token);
    }
  }

  bool has_enough() const { return parser_.stopped_by() || calls_complete_; }

  /// Returns whether the reply goes on.
  bool take(Token token) {
    tokens_.push_back(token);
    reply_.output_tokens += 1;
    reply_.thinking_tokens += parser_.thinking() ? 1 : 0;
    entry_->update();
    take(parser_.push(tokenizer_.piece(token)));
    return !has_enough();
  }

  void take(const std::vector<Delta>& deltas) {
    for (const Delta& delta : deltas) {
      calls_complete_ |= delta.kind == Delta::Kind::kCall && query_.one_call && reply_.calls() > 0;
      if (calls_complete_) return;
      if (delta.kind == Delta::Kind::kCall) {
        begin_part(Part::Kind::kCall, delta.text);
        continue;
      }
      if (delta.kind != Delta::Kind::kArguments) {
        const auto kind =
            delta.kind == Delta::Kind::kThinking ? Part::Kind::kThinking : Part::Kind::kAnswer;
        if (reply_.parts.empty() || reply_.parts.back().kind != kind) begin_part(kind, "");
      }
      reply_.parts.back().text += delta.text;
      add_odds(delta);
      if (query_.stream) exchange_.responder.write(writer_.add_text(reply_, delta.text));
    }
  }

  void add_odds(const Delta& delta) {
    if (delta.kind != Delta::Kind::kAnswer) waiting_odds_.clear();
    std::vector<SpelledOdds> odds = take_odds(waiting_odds_, delta.text);
    reply_.new_odds = odds.size();
    std::ranges::move(odds, std::back_inserter(reply_.parts.back().odds));
  }

  void begin_part(Part::Kind kind, const std::string& name) {
    end_part();
    reply_.parts.push_back({kind, random_id(), name, ""});
    if (query_.stream) exchange_.responder.write(writer_.begin_part(reply_));
  }

  void end_part() {
    if (query_.stream && !reply_.parts.empty()) exchange_.responder.write(writer_.end_part(reply_));
  }

  void end_reply(Finish finish) {
    if (const std::string* stop = parser_.stopped_by()) reply_.stop_string = *stop;
    if (finish == Finish::kLength && !has_enough()) {
      reply_.ending = Ending::kLimit;
    } else if (reply_.calls() > 0) {
      reply_.ending = Ending::kToolCalls;
    } else {
      reply_.ending = parser_.stopped_by() ? Ending::kStopString : Ending::kEndOfTurn;
    }
    reply_.rejected_calls = parser_.rejected_calls();
    end_part();
    entry_.reset();  // A client that has its reply finds it in the metrics

    const Timings& timings = reply_.timings;
    log_info("{}: {} prompt tokens ({} cached) in {:.2f} s, {} generated in {:.2f} s",
             exchange_.request.path, reply_.prompt_tokens, timings.cached_tokens,
             timings.prompt_seconds, reply_.output_tokens, timings.decode_seconds);
  }

  const Exchange& exchange_;
  const Tokenizer& tokenizer_;
  const Query query_;
  ReplyWriter& writer_;
  ReplyParser parser_;
  Reply reply_;
  std::optional<Activity::Entry> entry_;
  const int limit_;
  std::vector<Token> tokens_;              ///< Of the reply
  std::vector<SpelledOdds> waiting_odds_;  ///< Of tokens whose text the parser has yet to pass on
  bool has_run_ = false;
  bool calls_complete_ = false;
};

}  // namespace

void answer(const Exchange& exchange, Query query, ReplyWriter& writer) {
  exchange.engine.check(query.request);
  const bool stream = query.stream;
  Generation generation(exchange, std::move(query), writer);
  stream ? generation.send_events() : generation.send_whole();
}

}  // namespace lode
