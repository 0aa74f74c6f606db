// Where the GPU backend's state lies.
#pragma once

#include "gpu/batch_writer.hpp"
#include "ops/state_map.hpp"

namespace lode::gpu {

/// The driver and the writer must outlive the result.
StateMap map_state(Driver& driver, const Shape& shape, const Memory& memory, BatchWriter& writer);

}  // namespace lode::gpu
