#include "hub/store.hpp"

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "hub/catalogue.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

fs::path models_folder() { return user_folder("XDG_DATA_HOME", ".local/share") / "models"; }
fs::path last_model_file() { return user_folder("XDG_STATE_HOME", ".local/state") / "last-model"; }

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return exists(path, ignored);
}

fs::path stored_model(std::string_view name) {
  std::string names;
  for (const CatalogueEntry& entry : catalogue()) {
    names += " " + entry.name;
    if (entry.name != name) continue;
    fs::path path = models_folder() / (entry.name + ".gguf");
    if (!is_there(path)) pull(entry, Hub::from_environment(), path);
    return path;
  }
  reject("there is no file or folder {}. Name a GGUF file, a folder that holds one, or one of:{}",
         name, names);
}

}  // namespace

fs::path resolve_model(std::string_view model) {
  if (!model.empty()) return is_there(model) ? fs::path(model) : stored_model(model);
  if (is_there(last_model_file())) {
    fs::path last = read_file(last_model_file());
    if (is_there(last)) return last;
    log_warning("the model used last, {}, is gone; taking {}", last.string(), kStarterModel);
  }
  return stored_model(kStarterModel);
}

void remember_model(const fs::path& path) noexcept try {
  create_directories(last_model_file().parent_path());
  write_file(last_model_file(), absolute(path).string());
} catch (const std::exception& error) {
  log_warning("cannot remember the model: {}", error.what());
}

}  // namespace lode
