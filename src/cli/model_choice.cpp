#include "cli/model_choice.hpp"

#include <algorithm>

#include "base/disk.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "base/terminal.hpp"
#include "cli/machine.hpp"
#include "engine/loading.hpp"
#include "hub/listing.hpp"
#include "hub/store.hpp"

namespace lode::cli {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kUnaskedBytes = 2'000'000'000;

/// Empty if the user does not want it.
std::optional<fs::path> offer(const Release& release) {
  const Store store;
  if (auto path = store.path_of(release.name)) return path;
  if (release.bytes() > kUnaskedBytes &&
      !confirm(fmt::format("Download {} ({}) to {}?", release.name, format_bytes(release.bytes()),
                           store.root().string()))) {
    return std::nullopt;
  }
  return store.pull(release, Hub::from_environment());
}

fs::path choose(const Machine& machine) {
  if (const std::optional<fs::path> last = last_model()) {
    if (is_there(*last)) return *last;
    log_warning("the model used last, {}, is gone", last->string());
  }
  const CatalogueEntry& choice = best_model(machine.hosts());
  const Release& best = choice.release;
  log_info("The best model that runs well here is {}; `lode list` shows the others", best.name);
  if (const auto path = offer(best)) return *path;

  const bool needs_cpu = fit_of(choice.outline, machine.hosts().front()) == Fit::kTooLarge;
  log_info("Going on without it. To use it later: lode pull {0} && lode serve {0}{1}", best.name,
           needs_cpu ? " --device cpu" : "");
  for (const CatalogueEntry& entry : catalogue()) {
    const auto suits = [&](const Host& host) { return fit_of(entry.outline, host) == Fit::kWell; };
    const auto path = Store().path_of(entry.release.name);
    if (path && std::ranges::any_of(machine.hosts(), suits)) return *path;
  }
  return resolve_model(std::string(kStarterModel));
}

/// The context that the plan gives, or 0 if it refuses.
int planned_context(const Model& model, const Host& host, const EngineOptions& options,
                    int context) try {
  Demand demand = serving_demand(options);
  demand.context = context;
  return model.plan(*host.device, demand).context;
} catch (const InputError&) {
  return 0;
}

/// The model was chosen for fitting some device with a useful context, so it must get both.
void settle(const Model& model, std::span<const Host> hosts, EngineOptions& options) {
  const int useful = std::min(kUsefulContext, model.config().trained_context);
  for (const Host& host : hosts) {
    const int context = planned_context(model, host, options, options.max_context);
    if (context == 0) continue;
    if (&host != hosts.data()) {
      log_info("Running on the CPU (the model does not fit the {})", hosts.front().device->name());
      options.device = DeviceKind::kCpu;
    }
    if (options.max_context == 0 && context < useful) {
      options.max_context = planned_context(model, host, options, useful);
    }
    return;
  }
}

}  // namespace

Release release_named(const std::string& name) {
  if (const CatalogueEntry* entry = find_in_catalogue(name)) return entry->release;
  if (is_repository_name(name)) return find_release(Hub::from_environment(), name);
  reject(
      "there is no model '{}'.{} Name a GGUF file, a folder that holds one, a model from `lode "
      "list` such as {}, or owner/repo:quant",
      name, did_you_mean(lower_case(name), catalogue_names()), kStarterModel);
}

std::optional<fs::path> local_model(const std::string& model) {
  return is_there(model) ? model : Store().path_of(model);
}

fs::path resolve_model(const std::string& model) {
  if (const auto path = local_model(model)) return *path;
  const Release release = release_named(model);
  if (const auto path = offer(release)) return *path;
  reject("{0} is not here yet, and takes {1}: download it with `lode pull {0}`", release.name,
         format_bytes(release.bytes()));
}

fs::path default_model(EngineOptions& options) {
  const Machine machine(options);
  fs::path path = choose(machine);
  settle(open_model(path, options), machine.hosts(), options);
  return path;
}

}  // namespace lode::cli
