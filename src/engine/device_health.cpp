#include "engine/device_health.hpp"

#include "engine/errors.hpp"

namespace lode {

void DeviceHealth::examine() {
  if (lost_.stop_requested()) return;
  try {
    device_.check();
  } catch (const Error& error) {
    lose(error.what(), /*hung=*/false);
  }
}

void DeviceHealth::declare_hung(std::chrono::seconds silence) {
  lose(fmt::format("it has not answered for {} s", silence.count()), /*hung=*/true);
}

void DeviceHealth::lose(std::string_view cause, bool hung) {
  {
    const std::scoped_lock lock(mutex_);
    hung_ |= hung;
    if (!message_.empty()) return;
    message_ = fmt::format(
        "the {} is lost to this process: {}. Start Lode again; if it recurs, undo any overclocking "
        "and run `lode verify`",
        device_.name(), cause);
  }
  lost_.request_stop();
}

bool DeviceHealth::hung() const {
  const std::scoped_lock lock(mutex_);
  return hung_;
}

void DeviceHealth::require() const {
  const std::scoped_lock lock(mutex_);
  if (!message_.empty()) throw LostDeviceError(message_);
}

}  // namespace lode
