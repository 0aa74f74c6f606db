#include "base/environment.hpp"

#include <cstdlib>

#include "base/error.hpp"

namespace lode {

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::filesystem::path user_folder(const char* variable, std::string_view in_home) {
  if (const auto base = environment_variable(variable))
    return std::filesystem::path(*base) / "lode";
  const auto home = environment_variable("HOME");
  if (!home) fail("cannot tell where Lode's files go: set HOME or {}", variable);
  return std::filesystem::path(*home) / in_home / "lode";
}

}  // namespace lode
