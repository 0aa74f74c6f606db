// Messages for the person at the terminal. They go to standard error, from any thread.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

namespace lode {

/// Writes one line, in place of any progress line.
void log_line(std::string_view text);

template <class... Args>
void log_info(fmt::format_string<Args...> message, Args&&... args) {
  log_line(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void log_warning(fmt::format_string<Args...> message, Args&&... args) {
  log_line("warning: " + fmt::format(message, std::forward<Args>(args)...));
}

/// Such as "512 B", "138.1 MiB" or "29.0 GiB".
std::string format_bytes(uint64_t bytes);

/// Shows how far a long job has come: one line redrawn in place on a terminal, else a line every
/// few seconds. A job that ends quickly shows nothing.
class Progress {
 public:
  /// `unit` is a plural such as "tokens". Without one, the amounts are bytes.
  Progress(std::string title, uint64_t total, std::string unit = "");
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(uint64_t amount);

 private:
  using Clock = std::chrono::steady_clock;

  std::string describe(Clock::time_point now) const;

  std::string title_;
  std::string unit_;
  uint64_t total_;
  uint64_t done_ = 0;
  bool shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
  std::mutex mutex_;
};

}  // namespace lode
