// A request in flight: where the scheduler's thread and the caller's meet.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <span>

#include "engine/request.hpp"

namespace lode {

struct StateCheckpoint;

class Job {
 public:
  Job(Request request, const Listener& listener);

  const Request& request() const { return request_; }

  // For the scheduler. None of these waits for the caller.
  bool cancelled() const { return cancelled_ || cancel_.stop_requested(); }
  /// `odds` is empty, or has an entry for each token.
  void publish(std::span<const Token> tokens, std::span<const Odds> odds);
  void publish(const PromptProgress& progress);
  /// `source` is the checkpoint that should be on disk before the caller goes on.
  void finish(Finish finish, Timings timings, std::weak_ptr<StateCheckpoint> source = {});
  void fail(std::exception_ptr error);

  // For the caller.
  static constexpr std::chrono::milliseconds kTick{250};
  /// Tells the listener of all that is published, until the job ends. Calls `on_silence`, which may
  /// throw, after each kTick without news.
  Completion follow(const Listener& listener, const std::function<void()>& on_silence);
  const std::weak_ptr<StateCheckpoint>& source() const { return source_; }

 private:
  /// What the caller has yet to see.
  struct News {
    std::vector<PromptProgress> progress;
    std::vector<Token> tokens;
    std::vector<Odds> odds;
    bool ended = false;
  };

  News wait(const std::function<void()>& on_silence);
  void deliver(const News& news, const Listener& listener, std::vector<Token>& delivered);

  const Request request_;
  const std::stop_token cancel_;
  const bool streamed_;  // otherwise the caller sleeps until the end
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  News news_;
  Completion outcome_;
  std::weak_ptr<StateCheckpoint> source_;
  std::exception_ptr error_;
};

}  // namespace lode
