// Keeps a backend's stage times apart for the prompt path and the decode path.
#pragma once

#include <vector>

#include "ops/backend.hpp"

namespace lode {

struct PathProfile {
  int passes = 0;
  double seconds = 0;  // by the wall clock
  std::vector<StageTime> stages;
};

struct Profile {
  PathProfile prompt;
  PathProfile decode;
};

/// Profiles a backend from its first pass until `finish`.
class Profiler {
 public:
  explicit Profiler(Backend& backend) : backend_(backend) {}

  void begin_pass(Path path);
  void end_pass(double seconds);
  Profile finish();

 private:
  void collect();

  Backend& backend_;
  Profile profile_;
  PathProfile* current_ = nullptr;  // where the backend's times so far belong
};

}  // namespace lode
