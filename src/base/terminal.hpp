// Standard input and output.
#pragma once

#include <string>
#include <string_view>

namespace lode {

bool input_is_terminal();

/// All of standard input, byte for byte.
std::string read_input();

/// Writes to standard output at once, and throws if that fails.
void write_output(std::string_view text);

/// Makes a write to a closed pipe an error rather than a signal.
void survive_closed_pipes();

}  // namespace lode
