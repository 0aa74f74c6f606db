#include "cli/command.hpp"
#include "cli/strata_flags.hpp"

namespace lode::cli {

std::vector<Command> all_commands() {
  std::vector<Command> commands = {serve_command(),      run_command(),       pull_command(),
                                   list_command(),       rm_command(),        connect_command(),
                                   plan_command(),       doctor_command(),    monitor_command(),
                                   bench_command(),      verify_command(),    logits_command(),
                                   perplexity_command(), tokenize_command(),  inspect_command(),
                                   convert_command(),    completion_command()};
  for (Command& command : commands) add_strata_flags(command);
  return commands;
}

}  // namespace lode::cli
