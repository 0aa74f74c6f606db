// Standard input and output.
#pragma once

#include <string>
#include <string_view>

namespace lode {

bool input_is_terminal();
bool output_is_terminal();

/// All of standard input, byte for byte.
std::string read_input();

/// Asks on standard error, and reads a line. Anything but a yes is a no, as is an input that is no
/// terminal.
bool confirm(std::string_view question);

/// Writes to standard output at once, and throws if that fails.
void write_output(std::string_view text);

/// Makes them carry bytes unchanged, a terminal show UTF-8 and escape codes, and a write to a
/// closed pipe an error rather than a signal.
void prepare_standard_streams();

}  // namespace lode
