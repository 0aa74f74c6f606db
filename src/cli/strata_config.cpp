#include "cli/strata_config.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"

namespace lode::cli {
namespace {

namespace fs = std::filesystem;

/// The keys whose options have other names. Those with none say how to start Strata's own engine.
const std::map<std::string, std::string> kKeys = {{"model_name", "alias"},
                                                  {"allowed_hosts", "allowed-host"},
                                                  {"cors_origins", "cors-origin"},
                                                  {"idle_unload_s", "idle-unload"},
                                                  {"lazy_load", "lazy"},
                                                  {"args", ""},
                                                  {"cwd", ""},
                                                  {"exe", ""},
                                                  {"lib_dirs", ""},
                                                  {"log", ""},
                                                  {"tokenizer", ""},
                                                  {"backend", ""}};

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// A flag without a value is true.
Json read_flags(const Json& args, const fs::path& path) {
  Json flags = Json::object();
  for (size_t i = 0; i < args.size(); ++i) {
    const std::string name = text_of(args[i]);
    if (!name.starts_with("--")) {
      reject("{}: expected a flag in \"args\", found '{}'", path.string(), name);
    }
    const bool has_value = i + 1 < args.size() && !text_of(args[i + 1]).starts_with("--");
    flags[name] = has_value ? text_of(args[++i]) : "true";
  }
  return flags;
}

/// Strata's own draft folders hold no GGUF.
bool holds_gguf(const fs::path& path) {
  std::error_code no_folder;
  const auto is_gguf = [](const fs::path& file) { return file.extension() == ".gguf"; };
  const fs::directory_iterator files(path, no_folder);
  return is_gguf(path) || std::any_of(begin(files), end(files), is_gguf);
}

/// Any shard will do for the model, and paths start from the folder that Strata's engine runs in.
void find_files(Json& flags, const fs::path& folder, const fs::path& path) {
  // A pack folder is no model, but to be told so beats being served the default one.
  if (flags.contains("--pack")) flags["model"] = (folder / text_of(flags["--pack"])).string();
  for (const char* name : {"--ple-gguf", "--native"}) {
    if (flags.contains(name)) flags["model"] = (folder / text_of(flags[name])).string();
    flags.erase(name);
  }
  if (!flags.contains("--mtp")) return;
  const fs::path draft = folder / text_of(flags["--mtp"]);
  flags["--mtp"] = draft.string();
  if (holds_gguf(draft)) return;
  flags.erase("--mtp");
  log_warning(
      "{}: Lode cannot read Strata's draft layer in {}, and looks for an mtp*.gguf beside the "
      "model",
      path.string(), draft.string());
}

}  // namespace

bool is_strata_config(const Json& config) {
  return config.contains("args") && config["args"].is_array();
}

Json translate_strata_config(const Json& config, const fs::path& path,
                             const std::function<bool(const std::string&)>& is_option) {
  Json given = read_flags(config["args"], path);
  const fs::path folder = path.parent_path() / text_of(config.value("cwd", Json("")));
  find_files(given, folder, path);
  for (const auto& [key, value] : config.items()) {
    const auto renamed = kKeys.find(key);
    const std::string name = renamed == kKeys.end() ? key : renamed->second;
    const bool is_unset = value.empty() || text_of(value).empty() || value == false;
    if (!name.empty() && !is_unset) given[name] = value;
  }
  if (given.contains("vision") && given["vision"].is_object()) {
    const Json tower = given["vision"].value("mmproj", Json(""));
    if (!text_of(tower).empty()) given["mmproj"] = (folder / text_of(tower)).string();
    given.erase("vision");
  }
  for (const char* key : {"gpu", "layer_split"}) {
    if (given.contains(key) && given[key].is_array())
      given[key] = given[key].size() == 1 ? given[key][0] : Json(given[key].dump());
  }

  Json known = Json::object();
  std::vector<std::string> unknown;
  for (const auto& [key, value] : given.items()) {
    if (is_option(key)) {
      known[key] = value;
    } else {
      unknown.push_back(key);
    }
  }
  if (!unknown.empty()) {
    log_warning("{}: going on without {}: this command has nothing of the kind", path.string(),
                printable(joined(unknown, ", ")));
  }
  return known;
}

}  // namespace lode::cli
