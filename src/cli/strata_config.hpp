// Strata's strata-<model>.json.
#pragma once

#include <filesystem>
#include <functional>

#include "text/json.hpp"

namespace lode::cli {

bool is_strata_config(const Json& config);

/// The same settings as a configuration file of Lode's, where `is_option` knows the keys. What has
/// no counterpart is named in a warning.
Json translate_strata_config(const Json& config, const std::filesystem::path& path,
                             const std::function<bool(const std::string&)>& is_option);

}  // namespace lode::cli
