// Fork-join parallelism for steps that last from microseconds upward.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/topology.hpp"

namespace lode {

/// For a loop that waits without sleeping: leaves the core to its other hardware thread.
void relax();

/// Threads claim tasks one by one, and a job ends with its last task, so it never waits for a
/// thread that has no core to run on. Between jobs they spin briefly and then sleep.
class ThreadPool {
 public:
  /// How long a thread looks for more work before it sleeps.
  using Spin = std::chrono::microseconds;

  /// Long enough to bridge the serial work between two tokens, since waking a thread costs more
  /// than most steps of a pass.
  static constexpr Spin kBriefSpin{500};

  enum class Seating : bool {
    kAnywhere,
    kApart,  // each worker keeps to cores of its own, and some are left to the caller
  };

  /// `threads` counts the caller of `run`; 0 stands for physical_cores().
  explicit ThreadPool(int threads, Spin spin = kBriefSpin, Seating seating = Seating::kAnywhere);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `body(task, thread)` for every task below `tasks`, starting them in rising order, and
  /// returns when all have ended. `thread` is below size(), and differs between calls that overlap.
  /// The first exception is rethrown. One job runs at a time, so a body must not call `run`.
  template <class Body>
  void run(int tasks, const Body& body) {
    if (tasks <= 1 || workers_.empty()) {
      for (int task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    dispatch({tasks, &body, [](const void* closure, int task, int thread) {
                (*static_cast<const Body*>(closure))(task, thread);
              }});
  }

 private:
  static constexpr size_t kCacheLine = 64;

  struct Job {
    int tasks = 0;
    const void* closure = nullptr;
    void (*call)(const void* closure, int task, int thread) = nullptr;
  };

  void dispatch(const Job& job);
  void drain(int thread);
  void serve(int thread);
  void stop();

  // Whoever lowers `unclaimed_` from a positive value owns a task, and may then read `job_`.
  alignas(kCacheLine) std::atomic<int> unclaimed_ = 0;
  Job job_;
  alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
  alignas(kCacheLine) std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;  // guards the next three
  std::condition_variable wake_;
  bool stopping_ = false;
  std::exception_ptr error_;
  Spin spin_;
  std::vector<std::thread> workers_;
};

}  // namespace lode
