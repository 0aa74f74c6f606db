#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/http_client.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "base/terminal.hpp"
#include "cli/remote.hpp"

namespace lode::cli {
namespace {

constexpr std::chrono::milliseconds kPause{500};
constexpr size_t kMostRequestRows = 10;

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

/// By the requests that have ended, and by those that run.
double generated(const Json& state) {
  double tokens = state.at("ended").at("generated_tokens");
  for (const Json& request : state.at("requests"))
    tokens += request.at("generated_tokens").get<double>();
  return tokens;
}

std::string describe_speed(const Json& before, const Json& now) {
  const auto ended = [&](const char* key) { return now.at("ended").at(key).get<double>(); };
  const double seconds =
      now.at("uptime_seconds").get<double>() - before.at("uptime_seconds").get<double>();
  return fmt::format(
      "Now       {:.1f} tokens/s\n"
      "Average   {:.1f} tokens/s writing, {:.0f} reading, over {} requests\n"
      "Drafts    {:.0f}% of {} accepted\n"
      "Prompts   {:.0f}% from the cache\n",
      ratio(std::max(generated(now) - generated(before), 0.0), seconds),
      ratio(ended("generated_tokens"), ended("decode_seconds")),
      ratio(ended("read_tokens"), ended("prompt_seconds")), ended("requests"),
      100 * ratio(ended("accepted_tokens"), ended("drafted_tokens")), ended("drafted_tokens"),
      100 * ratio(ended("cached_tokens"), ended("cached_tokens") + ended("read_tokens")));
}

std::string describe_memory(const Json& state) {
  const auto bytes = [&](const char* key) { return format_bytes(state.at("memory").at(key)); };
  const bool offloads = state.at("memory").at("expert_ram_bytes") != 0;
  return fmt::format(
      "Memory    {} of weights, {} to work in{}\nCache     {} conversations, {} of {}\n",
      bytes("weight_bytes"), bytes("working_bytes"),
      offloads ? fmt::format("; {} of RAM for experts", bytes("expert_ram_bytes")) : "",
      state.at("conversations").size(), bytes("cache_bytes"), bytes("cache_limit_bytes"));
}

std::string describe_traffic(const Json& traffic) {
  if (traffic.is_null() || traffic.at("rounds") == 0) return "";
  const auto count = [&](const char* key) { return traffic.at(key).get<double>(); };
  const auto each_round = [&](const char* key) {
    return format_bytes(static_cast<uint64_t>(count(key) / count("rounds")));
  };
  return fmt::format(
      "Hit rate  {:.0f}% of the chosen experts were in VRAM\n"
      "Misses    {} fetched and {} on the CPU in a round, {} from disk\n",
      100 * ratio(count("hits"), count("hits") + count("misses")), each_round("link_bytes"),
      each_round("cpu_bytes"), each_round("disk_bytes"));
}

std::string describe_experts(const Json& experts) {
  if (experts.is_null()) return "";
  const auto count = [&](const char* tier) { return experts.at(tier).at("experts").get<double>(); };
  const double all = count("vram") + count("ram") + count("disk");
  const auto percent = [&](const char* tier) { return 100 * ratio(count(tier), all); };
  return fmt::format("Experts   {:.0f}% in VRAM, {:.0f}% in RAM, {:.0f}% on disk\n{}",
                     percent("vram"), percent("ram"), percent("disk"),
                     describe_traffic(experts.at("traffic")));
}

std::string describe_requests(const Json& requests) {
  if (requests.empty()) return "No request is running.\n";
  std::string text = "REQUEST     PROMPT  GENERATED\n";
  for (size_t i = 0; i < std::min(requests.size(), kMostRequestRows); ++i) {
    const Json& request = requests.at(i);
    text += fmt::format("{:<9}{:>9}{:>11}\n", request.at("state").get<std::string>(),
                        request.at("prompt_tokens").get<int>(),
                        request.at("generated_tokens").get<int>());
  }
  if (requests.size() > kMostRequestRows) {
    text += fmt::format("and {} more\n", requests.size() - kMostRequestRows);
  }
  return text;
}

std::string describe(const Remote& server, const Json& before, const Json& now) try {
  return printable(
      fmt::format("Lode at {} on {}{}\n\n{}{}{}\n{}", server.url(),
                  now.at("device").get<std::string>(), now.at("loaded") == true ? "" : ", unloaded",
                  describe_speed(before, now), describe_memory(now),
                  describe_experts(now.at("experts")), describe_requests(now.at("requests"))));
} catch (const Json::exception&) {
  fail("the server at {} is not Lode: give --port", server.url());
}

/// Over the last frame, erasing what is left of it, so that nothing flickers.
void draw(const std::string& frame) {
  write_output("\x1b[H" + joined(split(frame + "\nCtrl-C ends the monitor.\n", '\n'), "\x1b[K\n") +
               "\x1b[J");
}

void monitor(const Remote& server) {
  Json before = server.call("/monitor");
  const auto next_frame = [&] {
    std::this_thread::sleep_for(kPause);
    Json now = server.call("/monitor");
    std::string frame = describe(server, before, now);
    before = std::move(now);
    return frame;
  };
  if (!output_is_terminal()) return write_output(next_frame());

  write_output("\x1b[2J");
  while (true) {
    try {
      draw(next_frame());
    } catch (const ConnectionError& error) {  // it may be starting again
      draw(fmt::format("{}\n", error.what()));
    }
  }
}

}  // namespace

Command monitor_command() {
  const auto server = std::make_shared<Remote>();
  return {.name = "monitor",
          .summary = "Watch a server's speed, memory and requests; into a pipe, show them once",
          .options = server->options(),
          .run = [server] { monitor(*server); }};
}

}  // namespace lode::cli
