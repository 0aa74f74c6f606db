// Lode reports every failure by throwing. A message says what was expected, what was found and
// what to change.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace lode {

/// Something went wrong: exit status 1, HTTP 500.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What the user handed in (a file, a prompt, a request) is at fault: exit status 1, HTTP 400.
class InputError : public Error {
 public:
  using Error::Error;
};

template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  fail<InputError>(message, std::forward<Args>(args)...);
}

}  // namespace lode
