#include "base/log.hpp"

#include <array>
#include <cstdio>

#include "base/os.hpp"

namespace lode {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool on_terminal() {
  static const bool terminal = os::is_terminal(stderr);
  return terminal;
}

/// One call to fwrite, so that the lines of several threads never mix.
void emit(std::string_view text, std::string_view end) {
  const std::string line = fmt::format("{}{}{}", on_terminal() ? kEraseLine : "", text, end);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

std::string format_duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace

void log_line(std::string_view text) { emit(text, "\n"); }

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

Progress::Progress(std::string title, uint64_t total, std::string unit)
    : title_(std::move(title)), unit_(std::move(unit)), total_(total) {}

Progress::~Progress() {
  if (shown_) log_line(describe(Clock::now()));
}

void Progress::advance(uint64_t amount) {
  const std::scoped_lock lock(mutex_);
  done_ += amount;
  const auto now = Clock::now();
  const auto pause = shown_ ? (on_terminal() ? 100ms : 5000ms) : (on_terminal() ? 500ms : 2000ms);
  if (now - last_shown_ < pause || done_ == total_) return;
  emit(describe(now), on_terminal() ? "" : "\n");
  shown_ = true;
  last_shown_ = now;
}

std::string Progress::describe(Clock::time_point now) const {
  const auto amount = [&](uint64_t count) {
    return unit_.empty() ? format_bytes(count) : fmt::format("{} {}", count, unit_);
  };
  const double seconds = std::chrono::duration<double>(now - start_).count();
  if (done_ == 0 || done_ >= total_) {
    return fmt::format("{}: {} in {:.1f} s", title_, amount(done_), seconds);
  }
  const double share = static_cast<double>(done_) / static_cast<double>(total_);
  return fmt::format("{}: {:.0f}% of {}, {} left", title_, 100 * share, amount(total_),
                     format_duration(seconds / share - seconds));
}

}  // namespace lode
