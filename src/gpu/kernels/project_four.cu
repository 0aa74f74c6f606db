#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(ProjectFour, Project::kMaxWarps* kLanes, 4) { project<4>(args); }

}  // namespace lode::gpu
