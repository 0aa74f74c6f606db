#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace lode {

/// A variable that is set but empty counts as unset.
std::optional<std::string> environment_variable(const char* name);

std::optional<std::filesystem::path> home_folder();

/// The folder that `variable` names, else `in_home`.
std::filesystem::path base_folder(const char* variable, std::string_view in_home);

/// Lode's folder under an XDG base folder. On Windows, every one defaults to %LOCALAPPDATA%.
std::filesystem::path user_folder(const char* variable, std::string_view in_home);

/// For what Lode remembers from one run to the next.
inline std::filesystem::path state_folder() {
  return user_folder("XDG_STATE_HOME", ".local/state");
}

}  // namespace lode
