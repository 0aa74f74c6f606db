#include "cli/program.hpp"

#include <cstdio>
#include <cstdlib>
#include <new>

#include "base/log.hpp"
#include "cli/parser.hpp"
#include "engine/errors.hpp"

namespace lode::cli {

int run_program(std::vector<std::string> arguments) {
  try {
    const std::vector<Command> commands = all_commands();
    if (const Command* command = parse_command_line(commands, std::move(arguments))) command->run();
    return 0;
  } catch (const UsageError& error) {
    log_info("error: {}", error.what());
    return 2;
  } catch (const LostDeviceError& error) {
    log_info("error: {}", error.what());
    std::fflush(nullptr);
    std::_Exit(3);  // since the driver's own clean-up may wait for the device
  } catch (const std::bad_alloc&) {
    log_line("error: out of memory: close other programs, or lower --max-context");
    return 1;
  } catch (const std::exception& error) {
    log_info("error: {}", error.what());
    return 1;
  }
}

}  // namespace lode::cli
