#include "base/file.hpp"
#include "base/terminal.hpp"
#include "cli/program.hpp"

int main(int argc, char** argv) {
  lode::prepare_standard_streams();
  lode::report_lost_mappings();
  return lode::cli::run_program({argv + 1, argv + argc});
}
