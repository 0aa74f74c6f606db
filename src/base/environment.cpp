#include "base/environment.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "base/platform.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHome = kOnWindows ? "USERPROFILE" : "HOME";

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<fs::path> home_folder() { return environment_variable(kHome); }

fs::path base_folder(const char* variable, std::string_view in_home) {
  if (const auto base = environment_variable(variable)) return *base;
  const auto home = home_folder();
  if (!home) fail("cannot tell where the files go: set {} or {}", kHome, variable);
  return *home / fs::path(in_home).make_preferred();
}

fs::path user_folder(const char* variable, std::string_view in_home) {
  const bool local = kOnWindows && !environment_variable(variable);
  return (local ? base_folder("LOCALAPPDATA", "AppData/Local") : base_folder(variable, in_home)) /
         "lode";
}

}  // namespace lode
