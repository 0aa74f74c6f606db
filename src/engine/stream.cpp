#include "engine/stream.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace lode {
namespace {

/// So many equal tokens in a row mean that the state has gone bad.
constexpr int kEndlessRun = 1024;

/// A checkpoint costs about a round, and most places that may begin a stop string do not. So an
/// answer gets a few, and then one in so many tokens.
constexpr int kFreeCuts = 2;
constexpr int kTokensPerCut = 256;

Sampler sampler_for(const Sampling& sampling) {
  Sampler sampler{sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
                  sampling.seed.value_or(0)};
  if (!sampling.seed) {
    std::random_device entropy;
    sampler.seed = std::uniform_int_distribution<uint64_t>()(entropy);
  }
  return sampler;
}

/// The last token of an answer is never read, so it needs no room in the context.
int answer_limit(const Request& request, int context) {
  const int room = context - static_cast<int>(request.prompt.size()) + 1;
  return request.max_tokens > 0 ? std::min(request.max_tokens, room) : room;
}

Moment now() { return std::chrono::steady_clock::now(); }

}  // namespace

Stream::Stream(std::shared_ptr<Job> job, int slot, Sequence& sequence, int context,
               const DraftOptions& drafting, Timings timings)
    : job_(std::move(job)),
      slot_(slot),
      sequence_(sequence),
      context_(context),
      tokens_left_(answer_limit(job_->request(), context)),
      penalties_(job_->request().sampling),
      repeats_(drafting.window == 1 ? 0 : drafting.min_repeat),
      timings_(std::move(timings)) {
  if (const auto& constraint = job_->request().constraint) {
    matcher_.emplace(*constraint, job_->request().stop_tokens);
  }
  for (const Token token : std::span(sequence.tokens).last(job_->request().answered)) {
    penalties_.push(token);
  }
  sequence.sampler = sampler_for(job_->request().sampling);
}

void Stream::advance_prompt(int count) {
  sequence_.position += count;
  timings_.prompt_tokens += count;
  report_progress(0);
}

void Stream::report_progress(int count) {
  timings_.prompt_seconds = seconds_between(timings_.start, now());
  job_->publish(PromptProgress{.total = static_cast<int>(sequence_.tokens.size()),
                               .cached = timings_.cached_tokens,
                               .processed = sequence_.position + count,
                               .seconds = timings_.prompt_seconds});
}

Rows Stream::open_window(const DraftPolicy& policy, std::vector<Steering>& steering) {
  std::vector<Token>& text = sequence_.tokens;
  guesses_.repeat = guess_from_repeat(text, repeats_.find(text), policy.max_drafts());
  std::span<const Draft> drafts = policy.choose(guesses_);
  drafts = drafts.first(std::min(drafts.size(), context_ - text.size()));
  const auto row_masks = masks(drafts);
  drafts = drafts.first(row_masks.size() - 1);

  steering.push_back({penalties_.adjustments(), row_masks.front()});
  for (size_t row = 1; const Draft& draft : drafts) {
    text.push_back(draft.token);
    penalties_.push(draft.token);
    steering.push_back({penalties_.adjustments(), row_masks[row++]});
  }
  for (size_t i = 0; i < drafts.size(); ++i) penalties_.pop();
  return {slot_, sequence_.unread()};
}

std::vector<std::shared_ptr<const TokenMask>> Stream::masks(std::span<const Draft> drafts) {
  if (!matcher_) return std::vector<std::shared_ptr<const TokenMask>>(drafts.size() + 1);
  std::vector<Token> tokens(drafts.size());
  std::ranges::transform(drafts, tokens.begin(), &Draft::token);
  return matcher_->masks(tokens);
}

std::exception_ptr Stream::why_no_token() const {
  if (matcher_ && matcher_->exhausted()) {
    return std::make_exception_ptr(
        InputError("the schema has too many ways to read the same text: simplify its patterns and "
                   "alternatives"));
  }
  if (matcher_ && !job_->request().sampling.logit_bias.empty()) {
    return std::make_exception_ptr(
        InputError("logit_bias bans every token that the schema allows next: ban fewer"));
  }
  return std::make_exception_ptr(Error(fmt::format(
      "the logits after token {} hold NaN or no finite value: the model's file may be damaged, so "
      "download it again",
      sequence_.tokens.size())));
}

int Stream::close_window(std::span<const Token> picks, const LogitRows& logits,
                         Acceptance& acceptance) {
  const auto drafts = std::span(sequence_.tokens).subspan(sequence_.position + 1);
  const auto right = std::ranges::mismatch(drafts, picks).in1 - drafts.begin();
  const std::span<const Token> truth = picks.first(right + 1);
  acceptance.learn(guesses_.layer, truth);
  acceptance.learn(guesses_.repeat, truth);
  timings_.drafted += static_cast<int>(drafts.size());

  sequence_.tokens.resize(sequence_.position + 1);
  const int taken = emit(truth, logits);
  sequence_.position += taken;
  timings_.drafts_accepted += std::max(taken - 1, 0);  // so none beyond the answer's end
  return taken;
}

int Stream::emit(std::span<const Token> tokens, const LogitRows& logits) {
  const Request& request = job_->request();
  logits_ = logits;
  int count = 0;
  bool stopped = false;
  bool complete = false;
  for (const Token token : tokens.first(std::min<size_t>(tokens.size(), tokens_left_))) {
    if (token == kNoToken) {
      fail(why_no_token());
      return 0;
    }
    sequence_.tokens.push_back(token);
    stopped = std::ranges::contains(request.stop_tokens, token);
    if (stopped) break;
    penalties_.push(token);
    if (matcher_) matcher_->advance(token);
    unpublished_.push_back(token);
    ++count;
    complete = request.judge && judged_last();
    if (complete) break;
  }

  timings_.rounds.push_back({now(), count});
  tokens_left_ -= count;
  if (stopped || complete) {
    finish(Finish::kStop);
    if (complete) outcome_ = SlotOutcome::kTrimmed;
  } else if (tokens_left_ == 0) {
    finish(Finish::kLength);
  }
  if (!ended() && endless()) {
    log_warning("ending an answer that repeated one token {} times", kEndlessRun);
    finish(Finish::kLength);
    outcome_ = SlotOutcome::kFailed;
  }
  return stopped ? count + 1 : count;
}

void Stream::publish() {
  if (unpublished_.empty()) return;
  std::vector<Odds> odds;
  if (const std::optional<int> alternatives = job_->request().alternatives) {
    for (size_t row = 0; const Token token : unpublished_) {
      odds.push_back(odds_of(token, logits_[row++], *alternatives));
    }
  }
  job_->publish(unpublished_, odds);
  unpublished_.clear();
}

bool Stream::judged_last() {
  const Verdict verdict = job_->request().judge(sequence_.tokens.back());
  if (verdict == Verdict::kSettled) {
    open_from_.reset();
  } else if (!open_from_) {
    open_from_ = static_cast<int>(sequence_.tokens.size()) - 1;
    newly_open_ = true;
  }
  return verdict == Verdict::kLast;
}

std::optional<int> Stream::take_cut() {
  if (!std::exchange(newly_open_, false) || !open_from_) return std::nullopt;
  if (ended()) {
    const bool read_past = outcome_ == SlotOutcome::kTrimmed && *open_from_ < sequence_.position;
    return read_past ? open_from_ : std::nullopt;
  }
  const int answered = *open_from_ - static_cast<int>(job_->request().prompt.size());
  if (cuts_taken_ >= kFreeCuts + answered / kTokensPerCut) return std::nullopt;
  ++cuts_taken_;
  return open_from_;
}

/// A request without stop tokens has asked to go on whatever comes.
bool Stream::endless() const {
  const Request& request = job_->request();
  const auto answer = std::span(sequence_.tokens).subspan(request.prompt.size());
  return !request.stop_tokens.empty() && answer.size() >= kEndlessRun &&
         std::ranges::count(answer.last(kEndlessRun), answer.back()) == kEndlessRun;
}

void Stream::finish(Finish finish) {
  if (!reading()) {
    timings_.decode_seconds =
        seconds_between(timings_.rounds.front().end, timings_.rounds.back().end);
  }
  outcome_ = finish == Finish::kCancelled ? SlotOutcome::kCut : SlotOutcome::kComplete;
  if (reading()) outcome_ = SlotOutcome::kUnread;
  finish_ = finish;
}

void Stream::fail(std::exception_ptr error, SlotOutcome outcome) {
  sequence_.position = 0;
  outcome_ = outcome;
  error_ = std::move(error);
}

void Stream::report(std::weak_ptr<StateCheckpoint> source) {
  publish();
  error_ ? job_->fail(error_) : job_->finish(finish_, std::move(timings_), std::move(source));
}

}  // namespace lode
