// Strata's flags, for those who come from it. docs/strata.md lists them.
#pragma once

#include "cli/command.hpp"

namespace lode::cli {

/// Gives a command that loads a model those of Strata's flags that it does not have itself. Each is
/// either turned into one of its own, or named at the start as having no effect, or refused.
void add_strata_flags(Command& command);

}  // namespace lode::cli
