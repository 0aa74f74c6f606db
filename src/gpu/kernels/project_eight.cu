#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(ProjectEight, 384, 2) { project<8>(args); }

}  // namespace lode::gpu
