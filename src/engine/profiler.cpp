#include "engine/profiler.hpp"

#include <algorithm>

namespace lode {

void Profiler::begin_pass(Path path) {
  PathProfile* next = path == Path::kPrompt ? &profile_.prompt : &profile_.decode;
  if (next == current_) return;
  collect();
  backend_.set_profiling(true);
  current_ = next;
}

void Profiler::end_pass(double seconds) {
  ++current_->passes;
  current_->seconds += seconds;
}

Profile Profiler::finish() {
  collect();
  backend_.set_profiling(false);
  current_ = nullptr;
  return profile_;
}

void Profiler::collect() {
  if (current_ == nullptr) return;
  for (const StageTime& stage : backend_.profile()) {
    const auto known = std::ranges::find(current_->stages, stage.name, &StageTime::name);
    if (known == current_->stages.end()) {
      current_->stages.push_back(stage);
    } else {
      known->calls += stage.calls;
      known->seconds += stage.seconds;
      known->bytes += stage.bytes;
    }
  }
}

}  // namespace lode
