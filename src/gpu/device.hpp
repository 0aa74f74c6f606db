// NVIDIA GPUs. The driver is loaded on first use, so the program also starts without one.
#pragma once

#include <memory>

#include "base/error.hpp"
#include "ops/backend.hpp"

namespace lode::gpu {

/// There is no driver or no card, or this build has no kernels for the card.
class Unavailable : public Error {
 public:
  using Error::Error;
};

class Gpu : public Device {
 public:
  /// The card's memory in use, as the driver counts it.
  virtual size_t used_bytes() const = 0;
  /// The card's memory bandwidth in bytes a second, from its clock and bus width.
  virtual double bandwidth() const = 0;
};

/// Opens card number `index`, or throws Unavailable.
std::unique_ptr<Gpu> open_gpu(int index);

class Driver;

/// The same on any driver.
std::unique_ptr<Gpu> open_gpu(std::unique_ptr<Driver> driver);

}  // namespace lode::gpu
