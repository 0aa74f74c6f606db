// Whether a device still works. After some errors a GPU's driver refuses every call of a process.
#pragma once

#include <chrono>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>

#include "ops/backend.hpp"

namespace lode {

/// Any thread may use it.
class DeviceHealth {
 public:
  explicit DeviceHealth(Device& device) : device_(device) {}

  /// Asks the device after a failure. No backend may be running.
  void examine();
  /// Gives up on a device that has not answered for so long.
  void declare_hung(std::chrono::seconds silence);

  /// Is stopped once the device is lost.
  std::stop_token lost() const { return lost_.get_token(); }
  /// Whether a thread is stuck in a call to it.
  bool hung() const;
  /// Throws a LostDeviceError if it is lost.
  void require() const;

 private:
  void lose(std::string_view cause, bool hung);

  Device& device_;
  std::stop_source lost_;
  mutable std::mutex mutex_;  // guards the rest
  std::string message_;
  bool hung_ = false;
};

}  // namespace lode
