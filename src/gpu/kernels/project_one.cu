#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(ProjectOne, Project::kMaxWarps* kLanes, 2) { project<Inputs::kOne>(args); }

}  // namespace lode::gpu
