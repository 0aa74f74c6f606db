#include "base/shared_library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace lode {

std::optional<SharedLibrary> SharedLibrary::open(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  return SharedLibrary(name, handle);
}

void* SharedLibrary::address(const char* symbol) const {
  void* found = dlsym(handle_, symbol);
  if (found == nullptr) fail("{} has no function {}: install a newer version", name_, symbol);
  return found;
}

}  // namespace lode
