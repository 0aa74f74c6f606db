#pragma once

#include <functional>

#include "gpu/driver.hpp"

namespace lode::gpu::emulator {

/// A card with a gaming card's shared memory, whose kernels run on this thread. `on_wait` is called
/// whenever the host waits for the card, and may throw or block as a faulty one would.
std::unique_ptr<Driver> open_driver(std::string_view broken_kernel = {},
                                    std::function<void()> on_wait = {});

}  // namespace lode::gpu::emulator
