#pragma once

#include "gpu/driver.hpp"

namespace lode::gpu::emulator {

/// A card with a gaming card's shared memory, whose kernels run on this thread.
std::unique_ptr<Driver> open_driver(std::string_view broken_kernel = {});

}  // namespace lode::gpu::emulator
