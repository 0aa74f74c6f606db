#include <memory>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "cli/command.hpp"
#include "hub/store.hpp"

namespace lode::cli {
namespace {

void remove_model(const std::string& name) {
  const Store store;
  const std::optional<StoredModel> model = store.find(name);
  if (!model) {
    std::vector<std::string> names;
    for (const StoredModel& stored : store.models()) names.push_back(stored.name);
    reject("Lode has downloaded no model '{}', and deletes no other.{} See `lode list`", name,
           did_you_mean(name, names));
  }
  const bool whole_folder = store.remove(*model);
  log_info("Removed {}{}", model->name,
           whole_folder ? "" : "; the other files in " + model->folder.string() + " stay");
}

}  // namespace

Command rm_command() {
  const auto name = std::make_shared<std::string>();
  return {.name = "rm",
          .summary = "Delete a model that Lode downloaded",
          .options = {option("NAME", "NAME", "Its name in `lode list`", *name).required()},
          .run = [name] { remove_model(*name); }};
}

}  // namespace lode::cli
