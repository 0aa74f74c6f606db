#include <memory>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "base/terminal.hpp"
#include "cli/machine.hpp"
#include "cli/model_choice.hpp"
#include "cli/settings.hpp"
#include "engine/loading.hpp"
#include "text/json.hpp"
#include "text/utf8.hpp"

namespace lode::cli {
namespace {

/// What the plan needs to know of a model, from its files or from the catalogue.
struct Subject {
  std::string name;
  Footprint footprint;
  uint64_t token_bytes = 0;
  uint64_t table_bytes = 0;
  bool is_estimate = false;
};

Subject examine(const ModelSettings& settings, const Device& device) {
  if (const auto path = local_model(settings.model)) {
    const Model model = open_model(*path, settings.engine);
    const Tensor* table = model.ngram_table();
    return {model.name(), model.footprint(device), model.token_bytes().total(),
            table != nullptr ? table->bytes() : 0};
  }
  const CatalogueEntry* entry = find_in_catalogue(settings.model);
  if (entry == nullptr) {
    reject("{0} is not here yet: download it with `lode pull {0}`",
           release_named(settings.model).name);
  }
  const Outline& outline = entry->outline;
  return {entry->release.name, footprint_of(outline, device), outline.token_bytes,
          outline.table_bytes, true};
}

/// For a lone request.
int largest_context(const Footprint& model, const Host& host, Demand demand) {
  demand.slots = 1;
  int fitting = 0;
  for (int failing = model.trained_context + 1; fitting + 1 < failing;) {
    demand.context = (fitting + failing) / 2;
    (try_plan(model, demand, host) ? fitting : failing) = demand.context;
  }
  return fitting;
}

struct Forecast {
  Subject model;
  Host host;
  Plan plan;
  size_t cache_bytes = 0;
  int largest_context = 0;

  int tokens_in_all() const {
    return std::min(plan.capacity.pages * kPageSize, plan.capacity.slots * plan.context);
  }
  double ceiling() const { return speed_limit(model.footprint, plan, host, model.token_bytes); }

  /// The experts that neither VRAM nor RAM has room for.
  uint64_t expert_disk_bytes() const {
    const ExpertShares shares = ExpertShares::of(model.footprint, plan);
    size_t all = 0;
    for (const ExpertSize& size : model.footprint.experts) all += size.file_bytes();
    return static_cast<uint64_t>(std::max(1 - shares.on_card - shares.in_ram, 0.0) *
                                 static_cast<double>(all * model.footprint.shape.experts.count));
  }

  std::string speed() const {
    if (plan.offloads()) {
      return fmt::format("about {:.0f} tokens a second without drafting, on a common desktop",
                         ceiling());
    }
    return fmt::format(
        "at most {:.0f} tokens a second without drafting: each reads {:.0f} MB, at {:.0f} GB/s",
        ceiling(), model.token_bytes / 1e6, host.bandwidth / 1e9);
  }

  std::string text() const {
    const auto row = [](std::string_view place, uint64_t bytes, std::string_view what) {
      return bytes == 0 ? "" : fmt::format("  {:<5}{:>10}  {}\n", place, format_bytes(bytes), what);
    };
    const auto experts = [](double share) {
      return fmt::format("{:.0f}% of the experts", 100 * share);
    };
    const ExpertShares shares = ExpertShares::of(model.footprint, plan);
    const size_t cached = plan.capacity.expert_bytes;
    const char* place = is_card(*host.device) ? "VRAM" : "RAM";
    return fmt::format("{} on {}, which has {} free{}\n\n", printable(model.name),
                       host.device->name(), format_bytes(host.room.device_bytes),
                       model.is_estimate ? " (estimated, since it is not downloaded)" : "") +
           row(place, plan.weight_bytes - cached, "weights") +
           row(place, cached, experts(shares.on_card)) +
           row(place, plan.working_bytes, "context and working memory") +
           row("RAM", plan.expert_ram.bytes, experts(shares.in_ram)) +
           row("RAM", plan.kv_ram_bytes, "the far part of the context") +
           row("RAM", cache_bytes, "conversation cache, at most") +
           row("disk", expert_disk_bytes(), "the other experts") +
           row("disk", model.table_bytes, "n-gram table") +
           fmt::format(
               "\nContext   {} tokens; the largest that fits is {}\n"
               "Requests  {} at a time, with {} tokens in all\n"
               "Speed     {}\n",
               plan.context, largest_context, plan.capacity.slots, tokens_in_all(), speed());
  }

  std::string json() const {
    const size_t on_device = plan.weight_bytes + plan.working_bytes;
    const size_t vram = is_card(*host.device) ? on_device : 0;
    return fmt::format(
        R"({{"model": "{}", "device": "{}", "estimate": {}, "free_bytes": {}, "weight_bytes": {}, )"
        R"("working_bytes": {}, "cache_bytes": {}, "vram_bytes": {}, "ram_bytes": {}, )"
        R"("disk_bytes": {}, "expert_vram_bytes": {}, "expert_ram_bytes": {}, )"
        R"("context": {}, "largest_context": {}, "parallel": {}, )"
        R"("tokens_in_all": {}, "token_bytes": {}, "bytes_per_second": {:.0f}, )"
        R"("most_tokens_per_second": {:.1f}}})"
        "\n",
        escape_json(repair_utf8(model.name)), escape_json(host.device->name()), model.is_estimate,
        host.room.device_bytes, plan.weight_bytes, plan.working_bytes, cache_bytes, vram,
        on_device - vram + cache_bytes + plan.expert_ram.bytes + plan.kv_ram_bytes,
        model.table_bytes + expert_disk_bytes(), plan.capacity.expert_bytes, plan.expert_ram.bytes,
        plan.context, largest_context, plan.capacity.slots, tokens_in_all(), model.token_bytes,
        host.bandwidth, ceiling());
  }
};

struct Planner {
  ModelSettings settings;
  bool json = false;

  void run() const {
    const EngineOptions& options = settings.engine;
    const auto device = open_device(options.device, options.threads);
    const Demand demand = serving_demand(options);
    const Subject model = examine(settings, *device);
    const Host host = survey(*device, options.threads);
    const Plan plan = make_plan(model.footprint, demand, *device, host.room);
    const Forecast forecast{model, host, plan, plan_cache(options.cache, *device, plan).ram_bytes,
                            largest_context(model.footprint, host, demand)};
    write_output(json ? forecast.json() : forecast.text());
  }
};

}  // namespace

Command plan_command() {
  const auto self = std::make_shared<Planner>();
  return {.name = "plan",
          .summary = "Show how `serve` would divide the memory, without reading a weight",
          .options = join({model_options(self->settings),
                           serving_options(self->settings.engine),
                           {flag("--json", "Print one JSON object", self->json)}}),
          .run = [self] { self->run(); }};
}

}  // namespace lode::cli
