// The web page, and the figures that its monitor shows.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/engine.hpp"
#include "engine/usage.hpp"
#include "memory/expert_map.hpp"
#include "ops/backend.hpp"
#include "server/errors.hpp"
#include "server/routes.hpp"
#include "web/files.hpp"

namespace lode {
namespace {

/// Even if a model's text got past the page's own care, it could run nothing and reach no other
/// server. KaTeX lays out formulas with inline styles.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' "
    "data:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'";

const web::File* find_file(std::string_view path) {
  const auto files = web::files();
  const auto file = std::ranges::find(files, path, &web::File::path);
  return file == files.end() ? nullptr : &*file;
}

Json describe_requests(const std::vector<Activity::Work>& current, int parallel) {
  Json requests = Json::array();
  for (const Activity::Work& work : current) {
    const char* state = std::ssize(requests) < parallel ? "reading" : "waiting";
    requests.push_back({{"state", work.output_tokens > 0 ? "writing" : state},
                        {"prompt_tokens", work.prompt_tokens},
                        {"generated_tokens", work.output_tokens}});
  }
  return requests;
}

Json describe_conversations(const CacheUsage& cache) {
  Json conversations = Json::array();
  for (const CachedConversation& one : cache.conversations) {
    conversations.push_back(
        {{"tokens", one.tokens}, {"in_ram", one.in_ram}, {"on_disk", one.on_disk}});
  }
  return conversations;
}

/// A hexadecimal digit for every two experts: four times the first's tier, plus the second's.
std::string tier_digits(std::span<const Tier> tiers) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  for (size_t i = 0; i < tiers.size(); i += 2) {
    const size_t second = i + 1 < tiers.size() ? static_cast<size_t>(tiers[i + 1]) : 0;
    digits += kDigits[4 * static_cast<size_t>(tiers[i]) + second];
  }
  return digits;
}

Json describe_traffic(const ExpertTraffic& traffic) {
  return {{"rounds", traffic.passes},       {"hits", traffic.hits},
          {"misses", traffic.misses},       {"link_bytes", traffic.link_bytes},
          {"cpu_bytes", traffic.cpu_bytes}, {"disk_bytes", traffic.disk_bytes}};
}

Json describe_experts(const ExpertMap& map, const Usage& usage) {
  if (map.tiers.empty()) return nullptr;
  Json layers = Json::array();
  for (size_t first = 0; first < map.tiers.size(); first += map.per_layer) {
    layers.push_back(tier_digits(std::span(map.tiers).subspan(first, map.per_layer)));
  }
  const auto total = [&](Tier tier) {
    return Json{{"experts", map.in(tier).experts}, {"bytes", map.in(tier).file_bytes}};
  };
  return {{"vram", total(Tier::kVram)},
          {"ram", total(Tier::kRam)},
          {"disk", total(Tier::kDisk)},
          {"traffic", usage.expert_vram_bytes > 0 ? describe_traffic(usage.experts) : Json()},
          {"per_layer", map.per_layer},
          {"layers", layers}};
}

}  // namespace

Headers page_headers(std::string_view path) {
  if (!find_file(path)) return {};
  return {{"content-security-policy", kContentPolicy},
          {"x-content-type-options", "nosniff"},
          {"x-dns-prefetch-control", "off"},
          {"referrer-policy", "no-referrer"},
          {"cache-control", "no-cache"}};
}

void get_web_file(const Exchange& exchange) {
  const std::string& path = exchange.request.path;
  const web::File* file = find_file(path);
  if (!file) throw HttpError(404, fmt::format("the web page has no file {:.200}", path));
  exchange.responder.send(std::string(file->bytes), file->type);
}

/// The totals and the requests are of one moment, so the difference of two replies is a speed.
void get_monitor(const Exchange& exchange) {
  const Engine& engine = exchange.engine;
  const Activity::Snapshot now = exchange.activity.snapshot();
  const Usage usage = engine.usage();
  exchange.send({{"device", engine.device().name()},
                 {"loaded", engine.loaded()},
                 {"uptime_seconds", now.uptime_seconds},
                 {"requests", describe_requests(now.current, engine.parallel())},
                 {"ended",
                  {{"requests", now.requests},
                   {"read_tokens", now.prompt_tokens},
                   {"cached_tokens", now.cached_tokens},
                   {"generated_tokens", now.output_tokens},
                   {"drafted_tokens", now.drafted},
                   {"accepted_tokens", now.drafts_accepted},
                   {"prompt_seconds", now.prompt_seconds},
                   {"decode_seconds", now.decode_seconds}}},
                 {"memory",
                  {{"weight_bytes", usage.weight_bytes},
                   {"working_bytes", usage.working_bytes},
                   {"expert_vram_bytes", usage.expert_vram_bytes},
                   {"expert_ram_bytes", usage.expert_ram_bytes},
                   {"cache_bytes", usage.cache.ram_bytes},
                   {"cache_limit_bytes", usage.cache.ram_limit}}},
                 {"experts", describe_experts(engine.expert_map(), usage)},
                 {"conversations", describe_conversations(usage.cache)}});
}

}  // namespace lode
