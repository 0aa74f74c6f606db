// The fast backend for processors.
#pragma once

#include <memory>

#include "ops/backend.hpp"

namespace lode::cpu {

/// Uses the best instructions that the processor has. `threads` of 0 stands for physical_cores().
std::unique_ptr<Device> open_cpu(int threads);

}  // namespace lode::cpu
