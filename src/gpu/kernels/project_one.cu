#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(ProjectOne, Project::kMaxWarps* kLanes, 4) { project<1>(args); }

}  // namespace lode::gpu
