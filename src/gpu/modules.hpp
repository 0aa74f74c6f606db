// The device code in this binary. The build generates the definitions (cmake/Kernels.cmake).
#pragma once

#include <span>
#include <string_view>

namespace lode::gpu {

/// One fat binary for each source file in kernels/.
std::span<const std::string_view> cuda_modules();

/// The compute capabilities that they were compiled for, rising. Empty in a build without them.
std::span<const int> cuda_capabilities();

}  // namespace lode::gpu
