#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(ProjectOne, 512, 2) { project<1>(args); }

}  // namespace lode::gpu
