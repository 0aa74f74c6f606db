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

Subject examine(const ModelSettings& settings, const Device& device, const Demand& demand) {
  if (const auto path = local_model(settings.model)) {
    const Model model = open_model(*path, settings.engine);
    const Tensor* table = model.ngram_table();
    return {
        model.name(),
        {model.shape(), model.config().trained_context, model.plan(device, demand).weight_bytes},
        model.token_bytes().total(),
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
int largest_context(const Footprint& model, const Host& host, int rows) {
  int fitting = 0;
  for (int failing = model.trained_context + 1; fitting + 1 < failing;) {
    const int middle = (fitting + failing) / 2;
    (fits(model, {.context = middle, .rows = rows}, host) ? fitting : failing) = middle;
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
  double ceiling() const { return host.bandwidth / static_cast<double>(model.token_bytes); }

  std::string text() const {
    const auto row = [](std::string_view place, uint64_t bytes, std::string_view what) {
      return bytes == 0 ? "" : fmt::format("  {:<5}{:>10}  {}\n", place, format_bytes(bytes), what);
    };
    const char* place = is_card(*host.device) ? "VRAM" : "RAM";
    return fmt::format("{} on {}, which has {} free{}\n\n", printable(model.name),
                       host.device->name(), format_bytes(host.free_bytes),
                       model.is_estimate ? " (estimated, since it is not downloaded)" : "") +
           row(place, plan.weight_bytes, "weights") +
           row(place, plan.working_bytes, "context and working memory") +
           row("RAM", cache_bytes, "conversation cache, at most") +
           row("disk", model.table_bytes, "n-gram table") +
           fmt::format(
               "\nContext   {} tokens; the largest that fits is {}\n"
               "Requests  {} at a time, with {} tokens in all\n"
               "Speed     at most {:.0f} tokens a second without drafting: each reads {:.0f} MB, "
               "at "
               "{:.0f} GB/s\n",
               plan.context, largest_context, plan.capacity.slots, tokens_in_all(), ceiling(),
               model.token_bytes / 1e6, host.bandwidth / 1e9);
  }

  std::string json() const {
    const size_t on_device = plan.weight_bytes + plan.working_bytes;
    const size_t vram = is_card(*host.device) ? on_device : 0;
    return fmt::format(
        R"({{"model": "{}", "device": "{}", "estimate": {}, "free_bytes": {}, "weight_bytes": {}, )"
        R"("working_bytes": {}, "cache_bytes": {}, "vram_bytes": {}, "ram_bytes": {}, )"
        R"("disk_bytes": {}, "context": {}, "largest_context": {}, "parallel": {}, )"
        R"("tokens_in_all": {}, "token_bytes": {}, "bytes_per_second": {:.0f}, )"
        R"("most_tokens_per_second": {:.1f}}})"
        "\n",
        escape_json(repair_utf8(model.name)), escape_json(host.device->name()), model.is_estimate,
        host.free_bytes, plan.weight_bytes, plan.working_bytes, cache_bytes, vram,
        on_device - vram + cache_bytes, model.table_bytes, plan.context, largest_context,
        plan.capacity.slots, tokens_in_all(), model.token_bytes, host.bandwidth, ceiling());
  }
};

struct Planner {
  ModelSettings settings;
  bool json = false;

  void run() const {
    const EngineOptions& options = settings.engine;
    const auto device = open_device(options.device, options.threads);
    const Demand demand{
        .context = options.max_context, .slots = options.parallel, .rows = options.prefill};
    const Subject model = examine(settings, *device, demand);
    const Host host = survey(*device, options.threads);
    const Plan plan = make_plan(model.footprint, demand, *device, host.free_bytes);
    const Forecast forecast{model, host, plan, plan_cache(options.cache, *device, plan).ram_bytes,
                            largest_context(model.footprint, host, options.prefill)};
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
