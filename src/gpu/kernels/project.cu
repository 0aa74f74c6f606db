#include "gpu/kernels/project.cuh"

namespace lode::gpu {

LODE_KERNEL(Project, Project::kMaxWarps* kLanes, 1) { project<Inputs::kSome>(args); }

}  // namespace lode::gpu
