#include "engine/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "engine/errors.hpp"
#include "engine/request_check.hpp"
#include "model/forward.hpp"

namespace lode {
namespace {

/// A server that is never idle still saves its conversations, in this share of its time.
constexpr double kTidyShare = 0.01;

}  // namespace

Scheduler::Scheduler(Runner& runner, const DraftOptions& drafting, ConversationCache* cache,
                     DeviceHealth* health, std::chrono::seconds patience)
    : runner_(runner),
      drafting_(drafting),
      cache_(cache),
      health_(health),
      patience_(patience),
      slots_(runner, cache) {
  for (int slot = 0; slot < runner.plan().capacity.slots; ++slot) {
    policies_.emplace_back(drafting, runner.weights().draft.has_value(), acceptance_);
  }
  if (runner.plan().capacity.slots > 1 && !runner.plan().offloads()) pace_.emplace();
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

  // Ticks are counted rather than timed, so that a computer that has slept blames no device.
  using Silence = std::chrono::milliseconds;
  Silence silence{};
  uint64_t seen = steps_;
  Completion completion = job->follow(listener, [&] {
    const uint64_t steps = steps_;
    silence = std::exchange(seen, steps) == steps ? silence + Job::kTick : Silence();
    if (health_ == nullptr) return;
    if (patience_.count() > 0 && silence >= patience_) health_->declare_hung(patience_);
    health_->require();
  });
  if (cache_ != nullptr) cache_->await_disk(job->source(), listener.cancel);
  return completion;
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
  while (!stop.stop_requested()) {
    if (streams_.empty()) await_job(stop);
    while (const std::shared_ptr<Job> job = next_job()) start(job);

    Stream* reading = next_reader();
    decoding.clear();
    for (Stream& stream : streams_) {
      if (stream.reading() || !slots_.may_decode(stream.slot())) continue;
      // Scored streams come first, since only the leading rows of logits can be fetched.
      decoding.insert(stream.scored() ? decoding.begin() : decoding.end(), &stream);
    }
    const Stopwatch watch;
    take_turns(decoding, reading);
    retire();
    tidy(watch.seconds());
  }
  if (!lost()) slots_.evacuate();
}

void Scheduler::await_job(const std::stop_token& stop) {
  std::unique_lock lock(queue_mutex_);
  const auto queued = [&] { return !queue_.empty(); };
  for (bool more = !lost(); more && !queued() && !stop.stop_requested(); lock.lock()) {
    lock.unlock();
    more = slots_.tidy();
  }
  queued_.wait(lock, stop, queued);
}

void Scheduler::tidy(double after_seconds) {
  if (streams_.empty() || lost()) return;
  tidy_seconds_ = std::min(tidy_seconds_, 0.0) + kTidyShare * after_seconds;
  for (Stopwatch watch; tidy_seconds_ > 0 && slots_.tidy();) tidy_seconds_ -= watch.lap();
}

/// What a request is told of the exception that is being handled.
std::exception_ptr Scheduler::current_fault() {
  try {
    try {
      throw;
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      if (health_ != nullptr) {
        health_->examine();
        health_->require();
      }
      fail<UnavailableError>("the device failed: {}. Send the request again", error.what());
    }
  } catch (...) {
    return std::current_exception();
  }
}

/// Does one pass for `streams`. If it throws, their requests fail and the others go on.
template <class Pass>
void Scheduler::attempt(std::span<Stream* const> streams, Pass pass) {
  try {
    if (health_ != nullptr) health_->require();
    pass();
  } catch (...) {
    const std::exception_ptr fault = current_fault();
    for (Stream* stream : streams) {
      if (!stream->ended()) stream->fail(fault, SlotOutcome::kAborted);
    }
  }
  ++steps_;
}

void Scheduler::take_turns(std::span<Stream* const> decoding, Stream* reading) {
  Stopwatch watch;
  if (!decoding.empty()) attempt(decoding, [&] { decode(decoding); });
  if (pace_) pace_->after_round(watch.lap());
  if (reading == nullptr) return;
  const Sequence& sequence = reading->sequence();
  if (pace_ && !decoding.empty() && !pace_->may_read(sequence.unread())) return;
  const int start = sequence.position;
  attempt({&reading, 1}, [&] { read_prompt(*reading); });
  if (pace_) pace_->after_pass(sequence.position - start, watch.lap());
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
  publish();
  std::optional<int> slot;
  try {
    if (health_ != nullptr) health_->require();
    Timings timings;
    timings.start = std::chrono::steady_clock::now();
    slot = slots_.acquire(job->request(), timings);
    streams_.emplace_back(job, *slot, runner_.sequence(*slot), runner_.plan().context, drafting_,
                          std::move(timings));
  } catch (...) {
    if (slot) slots_.release(*slot, SlotOutcome::kUnread);
    job->fail(current_fault());
  }
  ++steps_;
}

void Scheduler::retire() {
  streams_.remove_if([&](Stream& stream) {
    if (!stream.ended() && stream.cancelled()) stream.finish(Finish::kCancelled);
    if (!stream.ended()) return false;
    if (is_sweeping(stream)) {
      runner_.sequence(stream.slot()).position = 0;  // its layers have read different lengths
      end_sweep();
    }
    const bool answered = stream.outcome() < SlotOutcome::kCut;
    stream.report(answered ? slots_.secure_source(stream.slot())
                           : std::weak_ptr<StateCheckpoint>());
    slots_.release(stream.slot(), stream.outcome());
    return true;
  });
}

/// The one with the least left to read, unless it must wait for another's sweep to end.
Stream* Scheduler::next_reader() {
  Stream* reader = nullptr;
  for (Stream& stream : streams_) {
    const int unread = stream.sequence().unread();
    const bool waits = sweep_ && !is_sweeping(stream) && runner_.sweeps(unread);
    if (stream.reading() && !waits && (reader == nullptr || unread < reader->sequence().unread()))
      reader = &stream;
  }
  return reader;
}

/// Returns whether the sweep over these rows has ended. Other streams come in between its layers.
bool Scheduler::sweep_layer(Stream& stream, const Rows& rows) {
  if (!sweep_) sweep_.emplace(runner_, rows);
  const bool ends_prompt = rows.count == stream.sequence().unread();
  for (const int layer = sweep_->layer(); sweep_->layer() == layer; sweep_->advance()) {
    if (stream.cancelled()) return false;
    const bool samples = ends_prompt && sweep_->is_at_last_step();
    run(Path::kPrompt, {&sweep_->step(), 1}, step_program(runner_.weights(), layer, samples),
        samples ? std::vector{stream.steering()} : std::vector<Steering>());
    if (sweep_->is_at_last_step()) {
      end_sweep();
      return true;
    }
  }
  stream.report_progress(sweep_->rows_worth());
  return false;
}

void Scheduler::end_sweep() {
  sweep_.reset();
  runner_.backend().end_sweep();
}

void Scheduler::read_prompt(Stream& stream) {
  publish();
  Rows rows = slots_.prompt_rows(stream.slot());
  if (pace_) rows.count = pace_->rows(stream.sequence().position, rows.count);
  if (runner_.encode_step(rows)) return;  // other streams decode between the steps
  const bool ends_prompt = rows.count == stream.sequence().unread();
  const bool sweeps = runner_.sweeps(rows.count);
  // Drafting here would fetch the draft layer's experts for every row (Demand::prompt_drafts).
  const int steps = runner_.plan().offloads() ? 0 : policies_[streams_.size() - 1].steps();
  if (sweeps) {
    if (!sweep_layer(stream, rows)) return;
  } else if (ends_prompt) {
    run(Path::kPrompt, {&rows, 1}, round_program(runner_.weights(), HeadRows::kLast, steps),
        {stream.steering()});
  } else {
    run(Path::kPrompt, {&rows, 1}, reading_program(runner_.weights()), {});
  }
  stream.advance_prompt(rows.count);
  if (!ends_prompt) return slots_.after_prompt_pass(rows.slot, sweeps);

  stream.set_proposals(proposals(0, steps));
  stream.emit(runner_.backend().picks().first(1), fetch_logits(stream.scored() ? 1 : 0));
  stream.publish();
  mark_cut(stream);
}

void Scheduler::decode(std::span<Stream* const> streams) {
  DraftPolicy& policy = policies_[streams.size() - 1];
  RoundRecord round{.streams = static_cast<int>(streams.size()), .steps = policy.steps()};
  std::vector<Rows> windows;
  std::vector<Steering> steering;
  int scored_rows = 0;
  for (Stream* stream : streams) {
    windows.push_back(stream->open_window(policy, steering));
    if (stream->scored()) scored_rows += windows.back().count;
  }

  const bool common = std::ranges::all_of(streams, [&](Stream* stream) {
    return keeps_to_common_tokens(stream->sequence().tokens,
                                  common_tokens(runner_.weights().head.rows));
  });
  Program program = round_program(runner_.weights(), HeadRows::kAll, round.steps,
                                  common ? DraftTokens::kCommon : DraftTokens::kAll);
  program.meanwhile = [this] { publish(); };
  round.seconds = run(Path::kDecode, windows, program, std::move(steering));
  publish();

  const LogitRows fetched = fetch_logits(scored_rows);
  std::span logits = fetched;
  std::span<const Token> picks = runner_.backend().picks();
  for (int span = 0; span < round.streams; ++span) {
    const int rows = windows[span].count;
    const int scored = streams[span]->scored() ? rows : 0;
    round.drafts += rows - 1;
    round.tokens += streams[span]->close_window(
        picks.first(rows), {std::from_range, logits.first(scored)}, acceptance_);
    picks = picks.subspan(rows);
    logits = logits.subspan(scored);

    Guess guess = proposals(span, round.steps);
    policy.observe(guess, round.steps);
    streams[span]->set_proposals(std::move(guess));
  }
  policy.observe(round);
  // A card that has all its weights leaves the host idle in the next round, so that can do it.
  if (!runner_.device().offloads() || runner_.plan().offloads()) publish();
  for (Stream* stream : streams) mark_cut(*stream);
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

/// The leading rows of the last pass. They last until the next call.
LogitRows Scheduler::fetch_logits(int rows) {
  if (rows == 0) return {};
  const Shape& shape = runner_.model().shape();
  const size_t width = shape.vocabulary;
  if (rows > logit_room_) {
    const int room = round_up(rows, kMaxWindow);
    logits_ = runner_.device().allocate_host(sizeof(float) * room * width);
    logit_room_ = room;
  }
  const std::span all(static_cast<float*>(logits_.get()), rows * width);
  runner_.backend().copy_logits(all);
  LogitRows logits;
  for (int row = 0; row < rows; ++row)
    logits.emplace_back(all.subspan(row * width, shape.emittable));
  return logits;
}

void Scheduler::mark_cut(Stream& stream) {
  if (const auto position = stream.take_cut()) slots_.mark_answer(stream.slot(), *position);
}

void Scheduler::publish() { std::ranges::for_each(streams_, &Stream::publish); }

}  // namespace lode
