// What the server is doing and has done.
#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <mutex>
#include <vector>

namespace lode {

struct Reply;

/// Requests for an answer, running or waiting, beyond which the next gets a 429.
inline constexpr size_t kMaxRequests = 256;

/// Any number of threads may share one.
class Activity {
 public:
  struct Work {
    int prompt_tokens = 0;
    int output_tokens = 0;
  };

  struct Snapshot {
    double uptime_seconds = 0;
    std::vector<Work> current;  ///< The oldest first
    // Of the requests that have ended
    int64_t requests = 0;
    int64_t prompt_tokens = 0;  ///< Read afresh
    int64_t cached_tokens = 0;
    int64_t output_tokens = 0;
    int64_t drafted = 0;
    int64_t drafts_accepted = 0;
    double prompt_seconds = 0;
    double decode_seconds = 0;
  };

  /// Holds the place of the request that `reply` answers, and adds it to the totals at the end.
  class Entry {
   public:
    /// Throws a 429 if there is no place.
    Entry(Activity& activity, const Reply& reply);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    /// Publishes how far the reply has come.
    void update();

   private:
    Activity& activity_;
    const Reply& reply_;
    std::list<Work>::iterator work_;
  };

  Snapshot snapshot() const;

 private:
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  mutable std::mutex mutex_;
  std::list<Work> current_;
  Snapshot totals_;
};

}  // namespace lode
