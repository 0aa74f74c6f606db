#include "base/terminal.hpp"

#include <cerrno>
#include <cstdio>
#include <iostream>
#include <sstream>
#include <system_error>

#include "base/error.hpp"
#include "base/os.hpp"
#include "base/strings.hpp"

namespace lode {

bool input_is_terminal() { return os::is_terminal(stdin); }

bool output_is_terminal() { return os::is_terminal(stdout); }

std::string read_input() {
  std::ostringstream text;
  text << std::cin.rdbuf();
  return std::move(text).str();
}

bool confirm(std::string_view question) {
  if (!input_is_terminal()) return false;
  std::cerr << question << " [y/N] ";
  std::string line;
  std::getline(std::cin, line);
  const std::string answer = lower_case(trimmed(line));
  return answer == "y" || answer == "yes";
}

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
  }
}

}  // namespace lode
