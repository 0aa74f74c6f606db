#pragma once

#include <span>
#include <string>

#include "cli/command.hpp"

namespace lode::cli {

/// Every command and option as Markdown. docs/commands.md ends with this text.
std::string reference_page(std::span<const Command> commands);

}  // namespace lode::cli
