#include "server/activity.hpp"

#include "server/reply.hpp"

namespace lode {

Activity::Entry::Entry(Activity& activity, const Reply& reply)
    : activity_(activity), reply_(reply) {
  const std::scoped_lock lock(activity_.mutex_);
  if (activity_.current_.size() >= kMaxRequests) {
    throw HttpError(429, fmt::format("{} requests are in the queue; try again soon", kMaxRequests),
                    "queue_full");
  }
  work_ = activity_.current_.insert(activity_.current_.end(), {reply.prompt_tokens, 0});
}

Activity::Entry::~Entry() {
  const std::scoped_lock lock(activity_.mutex_);
  activity_.current_.erase(work_);
  Snapshot& totals = activity_.totals_;
  totals.requests += 1;
  totals.prompt_tokens += reply_.timings.prompt_tokens;
  totals.cached_tokens += reply_.timings.cached_tokens;
  totals.output_tokens += reply_.output_tokens;
  totals.drafted += reply_.timings.drafted;
  totals.drafts_accepted += reply_.timings.drafts_accepted;
  totals.prompt_seconds += reply_.timings.prompt_seconds;
  totals.decode_seconds += reply_.timings.decode_seconds;
}

void Activity::Entry::update() {
  const std::scoped_lock lock(activity_.mutex_);
  work_->output_tokens = reply_.output_tokens;
}

Activity::Snapshot Activity::snapshot() const {
  const std::scoped_lock lock(mutex_);
  Snapshot snapshot = totals_;
  snapshot.uptime_seconds = seconds_between(start_, std::chrono::steady_clock::now());
  snapshot.current.assign(current_.begin(), current_.end());
  return snapshot;
}

}  // namespace lode
