#include "base/log.hpp"
#include "base/terminal.hpp"
#include "cli/command.hpp"
#include "cli/machine.hpp"
#include "hub/store.hpp"

namespace lode::cli {
namespace {

std::string verdict(const CatalogueEntry& entry, std::span<const Host> hosts) {
  for (const Host& host : hosts) {
    const Fit fit = fit_of(entry.outline, host);
    if (fit == Fit::kTooLarge) continue;
    const char* place = is_card(*host.device) ? "GPU" : "CPU";
    return fmt::format("{}{}{}", &host == hosts.data() ? place : "with --device cpu",
                       fit == Fit::kSlow ? ", slowly" : "",
                       &entry == &best_model(hosts) ? " (best)" : "");
  }
  return "too large";
}

void list_models() {
  const Store store;
  const Machine machine({});
  const auto row = [](auto name, auto size, auto state, auto fit) {
    return fmt::format("{:<26} {:>10}  {:<10}  {}\n", name, size, state, fit);
  };
  const auto state = [](const std::optional<StoredModel>& model) {
    if (!model) return "-";
    return model->is_whole() ? "yes" : "partly";
  };

  std::string text = row("NAME", "SIZE", "DOWNLOADED", "RUNS HERE");
  for (const CatalogueEntry& entry : catalogue()) {
    text += row(entry.release.name, format_bytes(entry.release.bytes()),
                state(store.find(entry.release.name)), verdict(entry, machine.hosts()));
  }
  for (const StoredModel& model : store.models()) {
    if (find_in_catalogue(model.name) != nullptr) continue;
    text += row(model.name, format_bytes(model.bytes()), state(model), "see `lode plan`");
  }
  write_output(text);
}

}  // namespace

Command list_command() {
  return {.name = "list",
          .summary = "Show the catalogue and the downloaded models, and which run on this machine",
          .options = {},
          .run = list_models};
}

}  // namespace lode::cli
