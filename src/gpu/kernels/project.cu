#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(Project, 640, 1) { project<Inputs::kSome>(args); }

}  // namespace lode::gpu
