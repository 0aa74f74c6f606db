#include "server/reply.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

namespace lode {

std::string Reply::text(Part::Kind kind) const {
  std::string joined;
  for (const Part& part : parts) {
    if (part.kind == kind) joined += part.text;
  }
  return joined;
}

int Reply::calls() const {
  return static_cast<int>(std::ranges::count(parts, Part::Kind::kCall, &Part::kind));
}

std::vector<SpelledOdds> Reply::odds() const {
  std::vector<SpelledOdds> all;
  for (const Part& part : parts) all.append_range(part.odds);
  return all;
}

std::string random_id() {
  thread_local std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}", source(), source(), source());
}

std::string named_event(const Json& data) {
  return fmt::format("event: {}\n{}", data.at("type").get<std::string>(), data_event(data));
}

std::string data_event(const Json& data) { return fmt::format("data: {}\n\n", dump_json(data)); }

void add_extras(Json& body, const Reply& reply) {
  const Timings& timings = reply.timings;
  Json figures = {{"cache_n", timings.cached_tokens}};
  if (timings.differs_at) figures["cache_differs_at"] = *timings.differs_at;
  const auto add_stage = [&](const std::string& stage, int tokens, double seconds) {
    figures[stage + "_n"] = tokens;
    figures[stage + "_ms"] = 1e3 * seconds;
    figures[stage + "_per_token_ms"] = tokens > 0 ? 1e3 * seconds / tokens : 0;
    figures[stage + "_per_second"] = seconds > 0 ? tokens / seconds : 0;
  };
  add_stage("prompt", timings.prompt_tokens, timings.prompt_seconds);
  add_stage("predicted", reply.output_tokens, timings.decode_seconds);
  if (timings.drafted > 0) {
    figures["draft_n"] = timings.drafted;
    figures["draft_n_accepted"] = timings.drafts_accepted;
  }
  body["timings"] = std::move(figures);
  if (!reply.rejected_calls.empty()) body["strata_rejected_tool_calls"] = reply.rejected_calls;
}

Json to_json(const PromptProgress& progress) {
  return {{"total", progress.total},
          {"cache", progress.cached},
          {"processed", progress.processed},
          {"time_ms", 1e3 * progress.seconds}};
}

}  // namespace lode
