#include "gpu/device.hpp"

namespace lode::gpu {

std::unique_ptr<Gpu> open_gpu(int index) {
  fail<Unavailable>("this build has no kernels for GPU {}: use --device cpu", index);
}

}  // namespace lode::gpu
