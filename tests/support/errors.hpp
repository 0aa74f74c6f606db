#pragma once

#include <string>

#include "base/error.hpp"

namespace lode::test {

/// The message with which `action` throws a `Kind`. Use as
/// `EXPECT_THAT(refusal([&] { open(path); }), HasSubstr("truncated"))`.
template <class Kind = InputError>
std::string refusal(const auto& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace lode::test
