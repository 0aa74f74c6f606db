#include "engine/stream.hpp"

#include <algorithm>
#include <random>

#include "base/error.hpp"
#include "base/log.hpp"

namespace lode {
namespace {

/// So many equal tokens in a row mean that the state has gone bad.
constexpr int kEndlessRun = 1024;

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
  timings_.prompt_seconds = seconds_between(timings_.start, now());
  job_->publish(PromptProgress{.total = static_cast<int>(sequence_.tokens.size()),
                               .cached = timings_.cached_tokens,
                               .processed = sequence_.position,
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

int Stream::close_window(std::span<const Token> picks, std::span<const float> logits,
                         Acceptance& acceptance) {
  const auto drafts = std::span(sequence_.tokens).subspan(sequence_.position + 1);
  const auto right = std::ranges::mismatch(drafts, picks).in1 - drafts.begin();
  const std::span<const Token> truth = picks.first(right + 1);
  acceptance.learn(guesses_.layer, truth);
  acceptance.learn(guesses_.repeat, truth);
  timings_.drafted += static_cast<int>(drafts.size());
  timings_.drafts_accepted += static_cast<int>(right);

  sequence_.tokens.resize(sequence_.position + 1);
  const int taken = emit(truth, logits);
  sequence_.position += taken;
  return taken;
}

int Stream::emit(std::span<const Token> tokens, std::span<const float> logits) {
  const Request& request = job_->request();
  std::vector<Odds> odds;
  int count = 0;
  bool stopped = false;
  bool complete = false;
  for (const Token token : tokens.first(std::min<size_t>(tokens.size(), tokens_left_))) {
    if (token == kNoToken) {
      job_->publish(tokens.first(count), odds);
      fail(why_no_token());
      return 0;
    }
    sequence_.tokens.push_back(token);
    stopped = std::ranges::contains(request.stop_tokens, token);
    if (stopped) break;
    penalties_.push(token);
    if (matcher_) matcher_->advance(token);
    if (request.alternatives) odds.push_back(odds_of(token, logits, *request.alternatives));
    ++count;
    complete = request.is_last && request.is_last(token);
    if (complete) break;
  }

  job_->publish(tokens.first(count), odds);
  timings_.rounds.push_back({now(), count});
  tokens_left_ -= count;
  if (stopped || complete) {
    finish(Finish::kStop);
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
  job_->finish(finish, timings_);
}

void Stream::fail(std::exception_ptr error) {
  sequence_.position = 0;
  outcome_ = SlotOutcome::kFailed;
  job_->fail(std::move(error));
}

}  // namespace lode
