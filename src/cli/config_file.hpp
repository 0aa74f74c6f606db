// The JSON file of `--config`.
#pragma once

#include "cli/parser.hpp"

namespace lode::cli {

/// The file's values for the options of `command`. A key is an option's name without its dashes,
/// such as "max-context" or "model". One file may serve several commands, so a key need only belong
/// to one of `all`. Strata's own files are read too.
std::vector<Argument> read_config_file(const std::filesystem::path& path, const Command& command,
                                       std::span<const Command> all);

}  // namespace lode::cli
