#pragma once

#include "gpu/driver.hpp"

namespace lode::gpu::emulator {

/// A card with a gaming card's shared memory, whose kernels run on this thread.
std::unique_ptr<Driver> open_driver();

}  // namespace lode::gpu::emulator
