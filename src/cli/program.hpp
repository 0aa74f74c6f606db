#pragma once

#include <string>
#include <vector>

namespace lode::cli {

/// Runs `lode` with these arguments. Returns 0, 1 for a failure or 2 for a wrong call.
int run_program(std::vector<std::string> arguments);

}  // namespace lode::cli
