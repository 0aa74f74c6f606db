#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(ProjectFour, 512, 2) { project<4>(args); }

}  // namespace lode::gpu
