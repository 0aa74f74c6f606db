#include "cli/measurement.hpp"

#include <algorithm>
#include <future>

namespace lode::cli {
namespace {

/// The stretch of time that several others cover together.
class Interval {
 public:
  void include(Moment from, Moment to) {
    from_ = std::min(from_, from);
    to_ = std::max(to_, to);
  }
  double seconds() const { return seconds_between(from_, to_); }

 private:
  Moment from_ = Moment::max();
  Moment to_ = Moment::min();
};

/// The rounds from the one that completes the settling tokens. An answer that ends by then is timed
/// from its first token.
std::span<const Round> timed_rounds(std::span<const Round> rounds) {
  int tokens = 0;
  for (size_t i = 0; i + 1 < rounds.size(); ++i) {
    tokens += rounds[i].tokens;
    if (tokens >= kSettlingTokens) return rounds.subspan(i);
  }
  return rounds;
}

}  // namespace

std::vector<Completion> generate_together(Engine& engine, std::span<const Request> requests) {
  std::vector<std::future<Completion>> running;
  running.reserve(requests.size());
  for (const Request& request : requests) {
    running.push_back(std::async(std::launch::async, [&] { return engine.generate(request); }));
  }
  std::vector<Completion> completions;
  completions.reserve(running.size());
  for (auto& future : running) completions.push_back(future.get());
  return completions;
}

Measurement measure(std::span<const Completion> streams) {
  Measurement result;
  Interval reading;
  Interval decoding;
  double rounds = 0;
  double round_seconds = 0;
  double timed_tokens = 0;
  for (const Completion& stream : streams) {
    const Timings& timings = stream.timings;
    result.prompt_tokens += timings.prompt_tokens;
    result.generated_tokens += static_cast<double>(stream.tokens.size());
    result.drafted += timings.drafted;
    result.drafts_accepted += timings.drafts_accepted;
    result.outputs.push_back(stream.tokens);
    reading.include(timings.start, timings.rounds.front().end);

    const std::span<const Round> timed = timed_rounds(timings.rounds);
    decoding.include(timed.front().end, timed.back().end);
    round_seconds += seconds_between(timed.front().end, timed.back().end);
    rounds += static_cast<double>(timed.size() - 1);
    for (const Round& round : timed.subspan(1)) timed_tokens += round.tokens;
  }

  result.prompt_ms = 1e3 * reading.seconds();
  result.prompt_per_second = result.prompt_tokens / reading.seconds();
  if (rounds > 0) {
    result.decode_per_second = timed_tokens / decoding.seconds();
    result.round_ms = 1e3 * round_seconds / rounds;
    result.tokens_per_round = timed_tokens / rounds;
  }
  return result;
}

void add_traffic(Measurement& run, const ExpertTraffic& traffic) {
  if (traffic.passes == 0) return;
  const auto ratio = [](auto part, auto whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  // Each stream's first token comes from its prompt.
  const double decoded = run.generated_tokens - static_cast<double>(run.outputs.size());
  run.expert_hit_rate = ratio(traffic.hits, traffic.hits + traffic.misses);
  run.miss_mb_per_token = ratio(traffic.link_bytes + traffic.cpu_bytes, decoded) / 1e6;
  run.pcie_mb_per_round = ratio(traffic.link_bytes, traffic.passes) / 1e6;
  run.cpu_mb_per_round = ratio(traffic.cpu_bytes, traffic.passes) / 1e6;
  run.disk_mb_per_round = ratio(traffic.disk_bytes, traffic.passes) / 1e6;
}

Spread spread_of(std::span<const Measurement> runs, double Measurement::* figure) {
  std::vector<double> values;
  values.reserve(runs.size());
  for (const Measurement& run : runs) values.push_back(run.*figure);
  std::ranges::sort(values);
  const double median = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  return {median, values.front(), values.back()};
}

}  // namespace lode::cli
