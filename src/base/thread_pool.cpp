#include "base/thread_pool.hpp"

#include <system_error>
#include <utility>

#include "base/error.hpp"

namespace lode {

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

namespace {

/// Waits for `ready` without sleeping, for at most `time`. It offers its core now and then, in
/// case the thread that it waits for has none.
template <class Condition>
bool spin_until(const Condition& ready, ThreadPool::Spin time) {
  if (time.count() == 0) return ready();
  constexpr int kPolls = 512;
  const auto poll = [&] {
    for (int i = 0; i < kPolls; ++i) {
      if (ready()) return true;
      relax();
    }
    return false;
  };
  if (poll()) return true;
  const auto deadline = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
    if (poll()) return true;
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads, Spin spin, Seating seating) : spin_(spin) {
  if (threads <= 0) threads = physical_cores();
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([=, this] {
        if (seating == Seating::kApart) take_seat(thread, threads);
        serve(thread);
      });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads ({}); ask for fewer with --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(const Job& job) {
  job_ = job;
  unfinished_.store(job.tasks, std::memory_order_relaxed);
  unclaimed_ = job.tasks;
  if (sleepers_ > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  drain(0);
  if (!spin_until([&] { return unfinished_ == 0; }, kBriefSpin)) {
    for (int left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
  }
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::drain(int thread) {
  int done = 0;
  for (int left = unclaimed_--; left > 0; left = unclaimed_--, ++done) {
    try {
      job_.call(job_.closure, job_.tasks - left, thread);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done && thread != 0) unfinished_.notify_one();
}

void ThreadPool::serve(int thread) {
  const auto has_work = [&] { return unclaimed_ > 0; };
  while (true) {
    if (spin_until(has_work, spin_)) {
      drain(thread);
      continue;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Any wake-up returns to spinning: a job that has already ended is a sign of more to come.
    if (!stopping_ && !has_work()) wake_.wait(lock);
    --sleepers_;
    if (stopping_) return;
  }
}

}  // namespace lode
