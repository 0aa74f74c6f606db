#include "engine/job.hpp"

#include <utility>

namespace lode {

Job::Job(Request request, const Listener& listener)
    : request_(std::move(request)), cancel_(listener.cancel), streamed_(listener.on_token) {}

void Job::publish(std::span<const Token> tokens, std::span<const Odds> odds) {
  {
    const std::scoped_lock lock(mutex_);
    news_.tokens.append_range(tokens);
    news_.odds.append_range(odds);
  }
  if (streamed_) changed_.notify_one();
}

void Job::publish(const PromptProgress& progress) {
  const std::scoped_lock lock(mutex_);
  news_.progress.push_back(progress);
  changed_.notify_one();
}

void Job::finish(Finish finish, Timings timings, std::weak_ptr<StateCheckpoint> source) {
  const std::scoped_lock lock(mutex_);
  outcome_.finish = finish;
  outcome_.timings = std::move(timings);
  source_ = std::move(source);
  news_.ended = true;
  changed_.notify_one();
}

void Job::fail(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  error_ = std::move(error);
  news_.ended = true;
  changed_.notify_one();
}

Job::News Job::wait(const std::function<void()>& on_silence) {
  std::unique_lock lock(mutex_);
  const auto has_news = [&] {
    return news_.ended || !news_.progress.empty() || !news_.tokens.empty();
  };
  while (!changed_.wait_for(lock, kTick, has_news)) on_silence();
  return std::exchange(news_, {});
}

void Job::deliver(const News& news, const Listener& listener, std::vector<Token>& delivered) {
  for (const PromptProgress& progress : news.progress) {
    if (!cancelled_ && listener.on_progress) cancelled_ = !listener.on_progress(progress);
  }
  for (size_t i = 0; const Token token : news.tokens) {
    if (cancel_.stop_requested()) cancelled_ = true;
    if (cancelled_) return;
    delivered.push_back(token);
    if (listener.on_odds && i < news.odds.size()) listener.on_odds(news.odds[i++]);
    if (listener.on_token) cancelled_ = !listener.on_token(token);
  }
}

Completion Job::follow(const Listener& listener, const std::function<void()>& on_silence) {
  std::vector<Token> delivered;
  try {
    for (bool ended = false; !ended;) {
      const News news = wait(on_silence);
      deliver(news, listener, delivered);
      ended = news.ended;
    }
  } catch (...) {
    cancelled_ = true;
    throw;
  }
  if (error_) std::rethrow_exception(error_);
  if (cancelled_) outcome_.finish = Finish::kCancelled;
  outcome_.tokens = std::move(delivered);
  return std::move(outcome_);
}

}  // namespace lode
