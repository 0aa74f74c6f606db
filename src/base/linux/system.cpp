#include "base/system.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>

#include "base/os.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

}  // namespace

std::error_code os::last_error() { return {errno, std::generic_category()}; }

int os::process_id() { return getpid(); }

void* os::load_library(const std::string& name) {
  return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
}

void* os::find_symbol(void* library, const char* symbol) { return dlsym(library, symbol); }

std::FILE* os::start_command(const char* command) {
  // NOLINTNEXTLINE(bugprone-command-processor): no text from outside is part of it
  return popen(fmt::format("{} 2>/dev/null </dev/null", command).c_str(), "re");
}

std::optional<uint64_t> locked_memory_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return std::nullopt;
  return limit.rlim_cur;
}

bool is_on_hard_disk(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return false;
  const fs::path device =
      fmt::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev));
  std::error_code no_device;
  if (canonical(device, no_device).string().contains("/virtio")) return false;
  const bool is_partition = !first_word(device / "partition").empty();
  return first_word(device / (is_partition ? ".." : ".") / "queue/rotational") == "1";
}

bool has_nvidia_card() {
  std::error_code no_bus;
  for (const fs::path& device : fs::directory_iterator("/sys/bus/pci/devices", no_bus)) {
    const bool displays = first_word(device / "class").starts_with("0x03");
    if (displays && first_word(device / "vendor") == "0x10de") return true;
  }
  return false;
}

}  // namespace lode
