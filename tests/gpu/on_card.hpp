// Runs a test on the emulator, and again on a real card where there is one.
#pragma once

#include <gtest/gtest.h>

#include "gpu/device.hpp"
#include "gpu/emulator/driver.hpp"
#include "support/open_card.hpp"

namespace lode::gpu {

enum class Target : uint8_t { kEmulated, kReal };

template <class Case>
class OnCard : public testing::TestWithParam<std::tuple<Target, Case>> {
 protected:
  void SetUp() override {
    try {
      driver = emulated() ? emulator::open_driver() : open_cuda(0);
      if (!emulated()) test::keep_card_open();
    } catch (const Unavailable& reason) {
      GTEST_SKIP() << reason.what();
    }
  }

  static bool emulated() { return std::get<0>(OnCard::GetParam()) == Target::kEmulated; }
  static const Case& own_case() { return std::get<1>(OnCard::GetParam()); }

  std::unique_ptr<Driver> driver;
};

template <class Cases>
auto on_both_targets(const Cases& cases) {
  return testing::Combine(testing::Values(Target::kEmulated, Target::kReal),
                          testing::ValuesIn(cases));
}

/// Names a test by its target and its case's `name`.
inline constexpr auto kCaseName = [](const auto& test) {
  const auto& [target, own] = test.param;
  return (target == Target::kEmulated ? "emulated_" : "gpu_") + std::string(own.name);
};

}  // namespace lode::gpu
