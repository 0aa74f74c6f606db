// Runs requests on a loaded model. It knows tokens, but no text.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/device_health.hpp"
#include "engine/draft_policy.hpp"
#include "engine/options.hpp"
#include "engine/profiler.hpp"
#include "engine/prompt_pace.hpp"
#include "engine/slots.hpp"
#include "engine/stream.hpp"
#include "model/sweep.hpp"

namespace lode {

/// One thread of its own drives the runner. It alternates between a pass over the shortest unread
/// prompt, or a layer of its sweep, and a round for all streams that are decoding. When there are
/// neither it moves conversations towards the disk, or sleeps.
///
/// The public functions may be called from any thread. engine.hpp describes them.
class Scheduler {
 public:
  /// The runner and the cache must outlive this, and be left to it. By the end of the destructor,
  /// the cache no longer depends on the runner. With `health`, a device that fails is examined, and
  /// one that stays silent for `patience`, unless that is 0, counts as hung.
  Scheduler(Runner& runner, const DraftOptions& drafting, ConversationCache* cache = nullptr,
            DeviceHealth* health = nullptr, std::chrono::seconds patience = {});

  Completion generate(const Request& request, const Listener& listener = {});

  void start_profile();
  Profile finish_profile();

 private:
  void serve(const std::stop_token& stop);
  void await_job(const std::stop_token& stop);
  std::shared_ptr<Job> next_job();
  void start(const std::shared_ptr<Job>& job);
  void take_turns(std::span<Stream* const> decoding, Stream* reading);
  void retire();
  void tidy(double after_seconds);
  bool lost() const { return health_ != nullptr && health_->lost().stop_requested(); }
  std::exception_ptr current_fault();
  template <class Pass>
  void attempt(std::span<Stream* const> streams, Pass pass);

  Stream* next_reader();
  void read_prompt(Stream& stream);
  bool sweep_layer(Stream& stream, const Rows& rows);
  bool is_sweeping(const Stream& stream) const { return sweep_ && sweep_->slot() == stream.slot(); }
  void end_sweep();
  void decode(std::span<Stream* const> streams);
  double run(Path path, std::span<const Rows> rows, const Program& program,
             std::vector<Steering> steering);
  Guess proposals(int span, int steps);
  LogitRows fetch_logits(int rows);
  void mark_cut(Stream& stream);
  void publish();

  Runner& runner_;
  const DraftOptions drafting_;
  ConversationCache* const cache_;
  DeviceHealth* const health_;
  const std::chrono::seconds patience_;
  std::atomic<uint64_t> steps_ = 0;  // shows callers that the thread is alive

  // Only the scheduler's thread uses these.
  /// Only with several slots, and not with offloaded experts, which each pass would fetch again.
  std::optional<PromptPace> pace_;
  Acceptance acceptance_;
  std::vector<DraftPolicy> policies_;  // by the number of streams, from 1
  std::shared_ptr<void> logits_;       // of the last pass's scored streams
  int logit_room_ = 0;                 // in rows
  double tidy_seconds_ = 0;            // that may be spent; below 0, a debt
  std::list<Stream> streams_;
  std::optional<Sweep> sweep_;  // the backend has room for one
  Slots slots_;

  std::mutex queue_mutex_;
  std::condition_variable_any queued_;
  std::deque<std::shared_ptr<Job>> queue_;

  std::mutex backend_mutex_;  // held during a pass
  std::optional<Profiler> profiler_;

  std::jthread thread_;  // last, so that it ends before the rest is destroyed
};

}  // namespace lode
