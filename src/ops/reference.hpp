// The reference: every operation in plain float32, written to be read beside operands.hpp.
#pragma once

#include <memory>

#include "ops/backend.hpp"

namespace lode {

/// `threads` of 0 stands for physical_cores().
std::unique_ptr<Device> open_reference(int threads);

}  // namespace lode
