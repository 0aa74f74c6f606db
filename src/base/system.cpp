#include "base/system.hpp"

#include <cstdio>

#include "base/os.hpp"

namespace lode {

std::string command_output(const char* command) {
  std::FILE* pipe = os::start_command(command);
  if (pipe == nullptr) return "";
  std::string text;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) text += static_cast<char>(letter);
  return pclose(pipe) == 0 ? text : "";
}

}  // namespace lode
