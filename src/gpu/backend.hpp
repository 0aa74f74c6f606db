#pragma once

#include "gpu/driver.hpp"
#include "ops/backend.hpp"

namespace lode::gpu {

/// As Device::working_bytes.
size_t backend_bytes(const Shape& shape, const Capacity& capacity);
/// As Device::prompt_bytes.
size_t borrowed_bytes(const Shape& shape, const Capacity& capacity);

/// The driver must outlive the backend.
std::unique_ptr<Backend> open_backend(Driver& driver, const Shape& shape, const Capacity& capacity);

}  // namespace lode::gpu
