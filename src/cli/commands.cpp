#include "cli/command.hpp"

namespace lode::cli {

std::vector<Command> all_commands() {
  return {serve_command(),      run_command(),      pull_command(),    list_command(),
          rm_command(),         connect_command(),  plan_command(),    doctor_command(),
          monitor_command(),    bench_command(),    verify_command(),  logits_command(),
          perplexity_command(), tokenize_command(), inspect_command(), convert_command(),
          completion_command()};
}

}  // namespace lode::cli
