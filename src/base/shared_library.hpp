#pragma once

#include <optional>
#include <string>
#include <utility>

namespace lode {

/// A library loaded at run time, so that Lode starts on machines without it. It is never unloaded.
class SharedLibrary {
 public:
  /// Empty if the library is not installed.
  static std::optional<SharedLibrary> open(const std::string& name);

  /// Throws if the library lacks the symbol. Use as `function<decltype(cuInit)>("cuInit")`.
  template <class Signature>
  Signature* function(const char* symbol) const {
    return reinterpret_cast<Signature*>(address(symbol));
  }

 private:
  SharedLibrary(std::string name, void* handle) : name_(std::move(name)), handle_(handle) {}

  void* address(const char* symbol) const;

  std::string name_;
  void* handle_;
};

}  // namespace lode
