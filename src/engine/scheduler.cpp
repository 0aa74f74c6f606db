#include "engine/scheduler.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"
#include "engine/request_check.hpp"
#include "model/forward.hpp"

namespace lode {
namespace {

/// A server that is never idle still saves its conversations, a page in so many passes.
constexpr int kPassesPerTidy = 16;
/// An agent's next request often comes at once, so slow work waits for a pause this long.
constexpr std::chrono::milliseconds kPause{500};

/// Does one pass for `streams`. If it throws, their requests fail and the others go on.
template <class Pass>
void attempt(std::span<Stream* const> streams, Pass pass) {
  try {
    pass();
  } catch (...) {
    for (Stream* stream : streams) {
      if (!stream->ended()) stream->fail(std::current_exception());
    }
  }
}

}  // namespace

Scheduler::Scheduler(Runner& runner, const DraftOptions& drafting, ConversationCache* cache)
    : runner_(runner), drafting_(drafting), slots_(runner, cache) {
  for (int slot = 0; slot < runner.plan().capacity.slots; ++slot) {
    policies_.emplace_back(drafting, runner.weights().draft.has_value(), acceptance_);
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

Completion Scheduler::generate(const Request& request, const Listener& listener) {
  check_request(request, runner_.model(), runner_.plan().context);
  const auto job = std::make_shared<Job>(request, listener);
  {
    const std::scoped_lock lock(queue_mutex_);
    queue_.push_back(job);
  }
  queued_.notify_one();
  return job->follow(listener);
}

void Scheduler::start_profile() {
  const std::scoped_lock lock(backend_mutex_);
  profiler_.emplace(runner_.backend());
}

Profile Scheduler::finish_profile() {
  const std::scoped_lock lock(backend_mutex_);
  Profile profile = profiler_ ? profiler_->finish() : Profile{};
  profiler_.reset();
  return profile;
}

void Scheduler::serve(const std::stop_token& stop) {
  std::vector<Stream*> decoding;
  std::vector<Stream*> scoring;
  for (uint64_t passes = 1; !stop.stop_requested(); ++passes) {
    if (streams_.empty()) {
      await_job(stop);
    } else if (passes % kPassesPerTidy == 0) {
      slots_.tidy();
    }
    while (const std::shared_ptr<Job> job = next_job()) start(job);

    Stream* reading = nullptr;
    decoding.clear();
    scoring.clear();
    for (Stream& stream : streams_) {
      if (!stream.reading()) {
        if (slots_.may_decode(stream.slot()))
          (stream.scored() ? scoring : decoding).push_back(&stream);
      } else if (reading == nullptr || stream.sequence().unread() < reading->sequence().unread()) {
        reading = &stream;
      }
    }
    if (!decoding.empty()) attempt(decoding, [&] { decode(decoding); });
    if (!scoring.empty()) attempt(scoring, [&] { decode(scoring); });
    if (reading != nullptr) attempt({&reading, 1}, [&] { read_prompt(*reading); });
    retire();
  }
  slots_.evacuate();
}

void Scheduler::await_job(const std::stop_token& stop) {
  std::unique_lock lock(queue_mutex_);
  const auto queued = [&] { return !queue_.empty(); };
  const auto while_idle = [&](bool (Slots::*step)()) {
    for (bool more = true; more && !queued() && !stop.stop_requested(); lock.lock()) {
      lock.unlock();
      more = (slots_.*step)();
    }
  };
  while_idle(&Slots::tidy);
  queued_.wait_for(lock, stop, kPause, queued);
  while_idle(&Slots::prepare);
  queued_.wait(lock, stop, queued);
}

/// The job that came first, if there is room for it.
std::shared_ptr<Job> Scheduler::next_job() {
  const std::scoped_lock lock(queue_mutex_);
  std::erase_if(queue_, [](const std::shared_ptr<Job>& job) {
    const bool cancelled = job->cancelled();
    if (cancelled) job->finish(Finish::kCancelled, {});
    return cancelled;
  });
  if (queue_.empty() || !slots_.has_room_for(queue_.front()->request())) return nullptr;
  std::shared_ptr<Job> job = std::move(queue_.front());
  queue_.pop_front();
  return job;
}

void Scheduler::start(const std::shared_ptr<Job>& job) {
  std::optional<int> slot;
  try {
    Timings timings;
    timings.start = std::chrono::steady_clock::now();
    slot = slots_.acquire(job->request(), timings);
    streams_.emplace_back(job, *slot, runner_.sequence(*slot), runner_.plan().context, drafting_,
                          std::move(timings));
  } catch (...) {
    if (slot) slots_.release(*slot, SlotOutcome::kUnread);
    job->fail(std::current_exception());
  }
}

void Scheduler::retire() {
  streams_.remove_if([&](Stream& stream) {
    if (!stream.ended() && stream.cancelled()) stream.finish(Finish::kCancelled);
    if (stream.ended()) slots_.release(stream.slot(), stream.outcome());
    return stream.ended();
  });
}

void Scheduler::read_prompt(Stream& stream) {
  const Rows rows = slots_.prompt_rows(stream.slot());
  if (runner_.encode_step(rows)) return;  // other streams decode between the steps
  if (rows.count < stream.sequence().unread()) {
    run(Path::kPrompt, {&rows, 1}, reading_program(runner_.weights()), {});
    stream.advance_prompt(rows.count);
    slots_.after_prompt_pass(rows.slot);
    return;
  }

  // Drafting here would fetch the draft layer's experts for every row (Demand::prompt_drafts).
  const int steps = runner_.plan().offloads() ? 0 : policy_for(stream, streams_.size()).steps();
  run(Path::kPrompt, {&rows, 1}, round_program(runner_.weights(), HeadRows::kLast, steps),
      {stream.steering()});
  stream.advance_prompt(rows.count);
  stream.set_proposals(proposals(0, steps));
  fetch_logits(stream, 1);
  stream.emit(runner_.backend().picks().first(1), logits(0));
}

void Scheduler::decode(std::span<Stream* const> streams) {
  DraftPolicy& policy = policy_for(*streams.front(), streams.size());
  RoundRecord round{.streams = static_cast<int>(streams.size()), .steps = policy.steps()};
  std::vector<Rows> windows;
  std::vector<Steering> steering;
  for (Stream* stream : streams) windows.push_back(stream->open_window(policy, steering));

  const bool common = std::ranges::all_of(streams, [&](Stream* stream) {
    return keeps_to_common_tokens(stream->sequence().tokens,
                                  common_tokens(runner_.weights().head.rows));
  });
  round.seconds = run(Path::kDecode, windows,
                      round_program(runner_.weights(), HeadRows::kAll, round.steps,
                                    common ? DraftTokens::kCommon : DraftTokens::kAll),
                      std::move(steering));

  fetch_logits(*streams.front(), round.streams);
  std::span<const Token> picks = runner_.backend().picks();
  for (int span = 0; span < round.streams; ++span) {
    const int rows = windows[span].count;
    round.drafts += rows - 1;
    round.tokens += streams[span]->close_window(picks.first(rows), logits(span), acceptance_);
    picks = picks.subspan(rows);

    Guess guess = proposals(span, round.steps);
    policy.observe(guess, round.steps);
    streams[span]->set_proposals(std::move(guess));
  }
  policy.observe(round);
}

/// Returns the seconds that the pass took.
double Scheduler::run(Path path, std::span<const Rows> rows, const Program& program,
                      std::vector<Steering> steering) {
  if (std::ranges::all_of(steering, &Steering::empty)) steering.clear();
  const std::scoped_lock lock(backend_mutex_);
  slots_.before_pass(rows);
  if (profiler_) profiler_->begin_pass(path);
  const Stopwatch watch;
  runner_.run(path, rows, program, std::move(steering));
  const double seconds = watch.seconds();
  if (profiler_) profiler_->end_pass(seconds);
  return seconds;
}

Guess Scheduler::proposals(int span, int steps) {
  if (steps == 0) return {};
  return guess_from_layer(runner_.backend().proposals(span).first(steps),
                          drafting_.min_probability);
}

DraftPolicy& Scheduler::policy_for(const Stream& stream, size_t streams) {
  return stream.scored() ? without_drafts_ : policies_[streams - 1];
}

void Scheduler::fetch_logits(const Stream& stream, int rows) {
  logits_.resize(stream.scored() ? static_cast<size_t>(rows) * runner_.model().shape().vocabulary
                                 : 0);
  if (!logits_.empty()) runner_.backend().copy_logits(logits_);
}

std::span<const float> Scheduler::logits(int row) const {
  if (logits_.empty()) return {};
  const Shape& shape = runner_.model().shape();
  return std::span(logits_).subspan(static_cast<size_t>(row) * shape.vocabulary, shape.emittable);
}

}  // namespace lode
