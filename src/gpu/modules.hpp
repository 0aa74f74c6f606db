// The device code in this binary. The build generates the definitions (cmake/Kernels.cmake).
#pragma once

#include <cstddef>
#include <span>

namespace lode::gpu {

/// One fat binary for each source file in kernels/.
std::span<const std::span<const std::byte>> cuda_modules();

/// The compute capabilities that they were compiled for, rising. Empty in a build without them.
std::span<const int> cuda_capabilities();

/// The major version of the toolkit that compiled them, or 0. Older drivers cannot load them.
int cuda_toolkit();

}  // namespace lode::gpu
