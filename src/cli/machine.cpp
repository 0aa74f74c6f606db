#include "cli/machine.hpp"

#include "base/bandwidth.hpp"
#include "engine/loading.hpp"
#include "gpu/device.hpp"

namespace lode::cli {

bool is_card(const Device& device) { return dynamic_cast<const gpu::Gpu*>(&device) != nullptr; }

Host survey(const Device& device, int threads) {
  const auto* card = dynamic_cast<const gpu::Gpu*>(&device);
  return {&device, Room::of(device),
          card != nullptr ? card->bandwidth() : measure_ram_bandwidth(threads)};
}

Machine::Machine(const EngineOptions& options) {
  const bool automatic = options.device == DeviceKind::kAuto;
  try {
    if (automatic) devices_.push_back(open_device(DeviceKind::kGpu, options.threads));
  } catch (const gpu::Unavailable& reason) {
    card_problem_ = reason.what();
  }
  devices_.push_back(open_device(automatic ? DeviceKind::kCpu : options.device, options.threads));
  for (const auto& device : devices_) hosts_.push_back(survey(*device, options.threads));
}

}  // namespace lode::cli
