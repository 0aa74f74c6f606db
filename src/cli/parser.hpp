// From a command line to a command whose options are set.
#pragma once

#include <span>
#include <string>

#include "cli/command.hpp"

namespace lode::cli {

/// An option that was given, and each value that it was given.
struct Argument {
  const Option* option = nullptr;
  std::vector<std::string> values;
};

/// The option that every command has beside its own.
Option config_option(std::filesystem::path& target);

/// Sets the options of the command that `words` call, and returns it. Returns null if they ask only
/// for help, the version or the reference page, which it has then printed. Throws UsageError.
const Command* parse_command_line(std::span<const Command> commands,
                                  std::vector<std::string> words);

/// Sets options from `text`, such as "--device cpu --spec 1", which was the value of `owner`.
void parse_option_text(std::string_view owner, std::span<const Option> options,
                       const std::string& text);

}  // namespace lode::cli
