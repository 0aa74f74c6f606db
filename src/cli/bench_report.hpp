// What `lode bench` prints.
#pragma once

#include <optional>

#include "cli/measurement.hpp"
#include "engine/profiler.hpp"

namespace lode::cli {

/// All that was measured of one configuration.
struct BenchResult {
  std::string device;
  int threads = 0;
  size_t vram_peak_bytes = 0;
  size_t ram_peak_bytes = 0;
  double load_seconds = 0;
  double bandwidth = 0;  // of the device's memory, in bytes a second; 0 if unknown
  bool offloads = false;
  std::vector<Measurement> runs;
  std::optional<Profile> profile;
};

/// `versus` is the second configuration, or null.
std::string bench_text(const BenchResult& result, const BenchResult* versus);
std::string bench_json(const BenchResult& result, const BenchResult* versus);

}  // namespace lode::cli
