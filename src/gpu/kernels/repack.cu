#include "gpu/kernels/patches.cuh"
#include "gpu/kernels/products.hpp"

namespace lode::gpu {

LODE_KERNEL(Repack, Repack::kWarps* kLanes, 1) {
  await_inputs(args.stage);
  const DeviceMatrix& matrix = args.to;
  const int index = block().x * warps() + warp();
  if (index >= matrix.tiles() * matrix.patches) return;
  uint8_t* patch = element(const_cast<uint8_t*>(matrix.data), index, matrix.patch_bytes);
  with_patch(matrix, [&]<class Patch>(Patch) {
    Patch::fill(patch, {args.from, index / matrix.patches * kTileRows,
                        index % matrix.patches * Patch::kGroups});
  });
}

}  // namespace lode::gpu
