#include "cli/bench_report.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "base/sha256.hpp"
#include "cli/token_ids.hpp"

namespace lode::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Figure {
  const char* key;
  const char* label;
  double Measurement::* value;
  int decimals;
  bool is_of_offload = false;  // the text leaves it out otherwise
};

constexpr std::array<Figure, 10> kFigures{{
    {"prompt_ms", "prompt, ms", &Measurement::prompt_ms, 1},
    {"prompt_per_second", "prompt, tokens/s", &Measurement::prompt_per_second, 1},
    {"decode_per_second", "decode, tokens/s", &Measurement::decode_per_second, 1},
    {"round_ms", "a round, ms", &Measurement::round_ms, 3},
    {"tokens_per_round", "tokens a round", &Measurement::tokens_per_round, 2},
    {"expert_hit_rate", "expert hit rate", &Measurement::expert_hit_rate, 3, true},
    {"miss_mb_per_token", "missed MB a token", &Measurement::miss_mb_per_token, 1, true},
    {"pcie_mb_per_round", "PCIe MB a round", &Measurement::pcie_mb_per_round, 1, true},
    {"cpu_mb_per_round", "CPU MB a round", &Measurement::cpu_mb_per_round, 1, true},
    {"disk_mb_per_round", "disk MB a round", &Measurement::disk_mb_per_round, 1, true},
}};

std::string output_sha256(const Measurement& run) {
  std::string text;
  for (const std::vector<Token>& ids : run.outputs) text += format_ids(ids);
  return sha256(text);
}

/// Whether every run of `other` generated what the first run of `result` did.
bool same_outputs(const BenchResult& result, const BenchResult& other) {
  return std::ranges::all_of(other.runs, [&](const Measurement& run) {
    return run.outputs == result.runs.front().outputs;
  });
}

bool identical(const BenchResult& result, const BenchResult* versus) {
  return same_outputs(result, result) && (versus == nullptr || same_outputs(result, *versus));
}

double idle_seconds(const PathProfile& profile) {
  double idle = profile.seconds;
  for (const StageTime& stage : profile.stages) idle -= stage.seconds;
  return idle;
}

std::string profile_text(std::string_view path, const PathProfile& profile, double bandwidth) {
  if (profile.passes == 0) return "";
  std::string text = fmt::format("\n{:<32}{:>8}{:>10}{:>7}{:>10}{:>8}{:>10}\n",
                                 fmt::format("{}, mean of {}", path, profile.passes), "calls", "ms",
                                 "share", "MB", "GB/s", "floor ms");
  const double passes = profile.passes;
  const auto add_row = [&](const StageTime& stage) {
    text += fmt::format("  {:<30}{:>8.1f}{:>10.3f}{:>6.1f}%", stage.name, stage.calls / passes,
                        1e3 * stage.seconds / passes, 100 * stage.seconds / profile.seconds);
    if (stage.bytes > 0) {
      text += fmt::format("{:>10.1f}{:>8.0f}", stage.bytes / passes / 1e6,
                          stage.bytes / stage.seconds / 1e9);
      if (bandwidth > 0) text += fmt::format("{:>10.3f}", 1e3 * stage.bytes / passes / bandwidth);
    }
    text += '\n';
  };
  StageTime all{.name = "all", .seconds = profile.seconds};
  for (const StageTime& stage : profile.stages) {
    add_row(stage);
    all.calls += stage.calls;
    all.bytes += stage.bytes;
  }
  add_row({.name = "idle", .seconds = idle_seconds(profile)});
  add_row(all);
  return text;
}

Json profile_json(const PathProfile& profile, double bandwidth) {
  const double passes = std::max(profile.passes, 1);
  Json json;
  json["passes"] = profile.passes;
  json["ms"] = 1e3 * profile.seconds / passes;
  json["idle_ms"] = 1e3 * idle_seconds(profile) / passes;
  for (const StageTime& stage : profile.stages) {
    Json& entry = json["stages"][stage.name];
    entry["calls"] = stage.calls / passes;
    entry["ms"] = 1e3 * stage.seconds / passes;
    entry["mb"] = stage.bytes / passes / 1e6;
    if (bandwidth > 0) entry["floor_ms"] = 1e3 * stage.bytes / passes / bandwidth;
  }
  return json;
}

/// With a `baseline`, each figure also shows its ratio to that one's.
std::string result_text(const BenchResult& result, const BenchResult* baseline) {
  const Measurement& first = result.runs.front();
  std::string text = fmt::format(
      "{}, {} threads: ready in {:.2f} s, peak VRAM {}, peak RAM {}\n"
      "{} prompt tokens and {} generated in {} stream(s); {} of {} drafts accepted\n"
      "output SHA-256 {}\n{:<20}{:>12}{:>12}{:>12}\n",
      result.device, result.threads, result.load_seconds, format_bytes(result.vram_peak_bytes),
      format_bytes(result.ram_peak_bytes), first.prompt_tokens, first.generated_tokens,
      first.outputs.size(), first.drafts_accepted, first.drafted, output_sha256(first),
      fmt::format("Runs: {}", result.runs.size()), "median", "least", "most");
  for (const Figure& figure : kFigures) {
    if (figure.is_of_offload && !result.offloads) continue;
    const Spread spread = spread_of(result.runs, figure.value);
    text += fmt::format("  {0:<18}{1:>12.{4}f}{2:>12.{4}f}{3:>12.{4}f}", figure.label,
                        spread.median, spread.least, spread.most, figure.decimals);
    const double base = baseline != nullptr ? spread_of(baseline->runs, figure.value).median : 0;
    if (base > 0 && spread.median > 0) text += fmt::format("{:>9.3f} x A", spread.median / base);
    text += '\n';
  }
  if (result.profile) {
    text += profile_text("A prompt pass", result.profile->prompt, result.bandwidth);
    text += profile_text("A round", result.profile->decode, result.bandwidth);
  }
  return text;
}

Json result_json(const BenchResult& result) {
  const Measurement& first = result.runs.front();
  Json json;
  json["device"] = result.device;
  json["threads"] = result.threads;
  json["vram_peak_mib"] = result.vram_peak_bytes >> 20;
  json["ram_peak_mib"] = result.ram_peak_bytes >> 20;
  json["load_s"] = result.load_seconds;
  json["prompt_tokens"] = static_cast<int64_t>(first.prompt_tokens);
  json["generated_tokens"] = static_cast<int64_t>(first.generated_tokens);
  Json spreads;
  for (const Figure& figure : kFigures) {
    const Spread spread = spread_of(result.runs, figure.value);
    json[figure.key] = spread.median;
    spreads[figure.key] = Json::array({spread.least, spread.most});
  }
  json["output_sha256"] = output_sha256(first);
  json["spread"] = spreads;
  if (result.profile) {
    json["profile"]["prompt"] = profile_json(result.profile->prompt, result.bandwidth);
    json["profile"]["decode"] = profile_json(result.profile->decode, result.bandwidth);
  }
  return json;
}

}  // namespace

std::string bench_text(const BenchResult& result, const BenchResult* versus) {
  const std::string text = versus == nullptr ? result_text(result, nullptr)
                                             : "A: " + result_text(result, nullptr) +
                                                   "\nB: " + result_text(*versus, &result);
  return text + (identical(result, versus) ? "\nAll outputs were identical.\n"
                                           : "\nThe outputs DIFFERED between runs.\n");
}

std::string bench_json(const BenchResult& result, const BenchResult* versus) {
  Json json = result_json(result);
  if (versus != nullptr) json["versus"] = result_json(*versus);
  json["outputs_identical"] = identical(result, versus);
  return json.dump() + "\n";
}

}  // namespace lode::cli
