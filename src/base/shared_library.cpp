#include "base/shared_library.hpp"

#include "base/error.hpp"
#include "base/os.hpp"

namespace lode {

std::optional<SharedLibrary> SharedLibrary::open(const std::string& name) {
  void* handle = os::load_library(name);
  if (handle == nullptr) return std::nullopt;
  return SharedLibrary(name, handle);
}

void* SharedLibrary::address(const char* symbol) const {
  void* found = os::find_symbol(handle_, symbol);
  if (found == nullptr) fail("{} has no function {}: install a newer version", name_, symbol);
  return found;
}

}  // namespace lode
