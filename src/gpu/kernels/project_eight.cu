#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(ProjectEight, Project::kMaxWarps* kLanes, 3) { project<8>(args); }

}  // namespace lode::gpu
