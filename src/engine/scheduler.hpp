// Runs requests on a loaded model. It knows tokens, but no text.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/draft_policy.hpp"
#include "engine/options.hpp"
#include "engine/profiler.hpp"
#include "engine/slots.hpp"
#include "engine/stream.hpp"
#include "model/runner.hpp"

namespace lode {

/// One thread of its own drives the runner. It alternates between a pass over the shortest unread
/// prompt and a round for all streams that are decoding (scored ones have their own), and when
/// there are neither it moves conversations towards the disk, or sleeps.
///
/// The public functions may be called from any thread. engine.hpp describes them.
class Scheduler {
 public:
  /// The runner and the cache must outlive this, and be left to it. By the end of the destructor,
  /// the cache no longer depends on the runner.
  Scheduler(Runner& runner, const DraftOptions& drafting, ConversationCache* cache = nullptr);

  Completion generate(const Request& request, const Listener& listener = {});

  void start_profile();
  Profile finish_profile();

 private:
  void serve(const std::stop_token& stop);
  void await_job(const std::stop_token& stop);
  std::shared_ptr<Job> next_job();
  void start(const std::shared_ptr<Job>& job);
  void retire();

  void read_prompt(Stream& stream);
  void decode(std::span<Stream* const> streams);
  double run(Path path, std::span<const Rows> rows, const Program& program,
             std::vector<Steering> steering);
  Guess proposals(int span, int steps);
  DraftPolicy& policy_for(const Stream& stream, size_t streams);
  void fetch_logits(const Stream& stream, int rows);
  std::span<const float> logits(int row) const;

  Runner& runner_;
  const DraftOptions drafting_;

  // Only the scheduler's thread uses these.
  Acceptance acceptance_;
  std::vector<DraftPolicy> policies_;  // by the number of streams, from 1
  /// For scored streams: a draft's logits would overwrite those that they need.
  DraftPolicy without_drafts_{{.window = 1}, /*has_layer=*/false, acceptance_};
  std::vector<float> logits_;  // of the last pass, if its streams are scored
  std::list<Stream> streams_;
  Slots slots_;

  std::mutex queue_mutex_;
  std::condition_variable_any queued_;
  std::deque<std::shared_ptr<Job>> queue_;

  std::mutex backend_mutex_;  // held during a pass
  std::optional<Profiler> profiler_;

  std::jthread thread_;  // last, so that it ends before the rest is destroyed
};

}  // namespace lode
