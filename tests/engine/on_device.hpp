// Runs a test on each device, for each of some tiny models.
#pragma once

#include <gtest/gtest.h>

#include <set>

#include "engine/loading.hpp"
#include "gpu/device.hpp"
#include "support/folders.hpp"
#include "support/open_card.hpp"
#include "support/oracle.hpp"

namespace lode::test {

struct DeviceCase {
  DeviceKind kind;
  std::string name;
  const Fixture* fixture;

  friend std::ostream& operator<<(std::ostream& out, const DeviceCase& each) {
    return out << each.name << '_' << each.fixture->name;
  }
};

/// Every device with each of the fixtures named, or with all.
inline auto device_cases(const std::set<std::string>& names = {}, bool reference = true) {
  std::vector<DeviceCase> cases;
  for (const Fixture& each : fixtures()) {
    if (!names.empty() && !names.contains(each.name)) continue;
    if (reference) cases.push_back({DeviceKind::kReference, "reference", &each});
    cases.push_back({DeviceKind::kCpu, "cpu", &each});
    cases.push_back({DeviceKind::kGpu, "gpu", &each});
  }
  return testing::ValuesIn(cases);
}

class OnDevice : public testing::TestWithParam<DeviceCase> {
 protected:
  void SetUp() override {
    try {
      device = open_device(GetParam().kind, /*threads=*/0);
      if (GetParam().kind == DeviceKind::kGpu) keep_card_open();
    } catch (const gpu::Unavailable& reason) {
      GTEST_SKIP() << reason.what();
    }
  }

  static const TinyModel& tiny() { return GetParam().fixture->model; }

  TempFolder folder;
  std::unique_ptr<Device> device;
};

}  // namespace lode::test
