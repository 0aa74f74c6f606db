// The figures of `lode bench`, from the timings that the engine gives every request.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "memory/expert_traffic.hpp"

namespace lode::cli {

/// Decoding is timed from this token on, when caches and the drafting policy have settled.
inline constexpr int kSettlingTokens = 64;

/// One run of all streams. Counts and rates are summed over the streams.
struct Measurement {
  double prompt_tokens = 0;
  double prompt_ms = 0;
  double prompt_per_second = 0;
  double generated_tokens = 0;
  double decode_per_second = 0;
  double round_ms = 0;
  double tokens_per_round = 0;  // of one stream
  double drafted = 0;
  double drafts_accepted = 0;
  // Over all decode rounds. The megabytes are of experts outside VRAM.
  double expert_hit_rate = 1;
  double miss_mb_per_token = 0;
  double pcie_mb_per_round = 0;
  double cpu_mb_per_round = 0;
  double disk_mb_per_round = 0;
  std::vector<std::vector<Token>> outputs;  // by stream
};

/// Runs the requests at the same time.
std::vector<Completion> generate_together(Engine& engine, std::span<const Request> requests);

Measurement measure(std::span<const Completion> streams);
/// Adds the figures of a run whose experts were offloaded.
void add_traffic(Measurement& run, const ExpertTraffic& traffic);

/// One figure over several runs.
struct Spread {
  double median = 0;
  double least = 0;
  double most = 0;
};

Spread spread_of(std::span<const Measurement> runs, double Measurement::* figure);

}  // namespace lode::cli
