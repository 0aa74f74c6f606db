// How weights lie on the card. A patch is 16 rows by a few groups, arranged so that a lane reads
// its part of the tensor cores' operands with wide loads and unpacks it with a shift and a mask.
//
// Each kind of patch is written by `fill`, for which a whole warp reads the rows of the file.
#pragma once

#include "gpu/kernels/lattice_patch.cuh"
#include "gpu/kernels/linear_patch.cuh"
#include "gpu/kernels/split_patch.cuh"
#include "gpu/kernels/trellis_patch.cuh"

namespace lode::gpu {

/// Calls `action` with the patch of a matrix that takes SplitGroups.
template <class Action>
LODE_DEVICE void with_split_patch(WeightType type, Action&& action) {
  if (type == WeightType::BF16) return action(SplitPatch<types::BF16>{});
  if (type == WeightType::Q8_0) return action(SplitPatch<types::Q8_0>{});
  if (type == WeightType::F32) return action(SplitPatch<types::F32>{});
  return action(SplitPatch<types::F16>{});
}

/// Calls `action` with the patch of any matrix but a routed expert's.
template <class Action>
LODE_DEVICE void with_dense_patch(const DeviceMatrix& matrix, Action&& action) {
  if (!matrix.takes_codes) return with_split_patch(matrix.type, action);
  with_decoder(matrix.type, [&]<class Decoder>(Decoder) {
    if constexpr (requires { Decoder::kPointBits; }) {
      action(LatticePatch<Decoder>{});
    } else if constexpr (Quantised<Decoder>) {
      action(LinearPatch<Decoder>{});
    }
  });
}

/// Calls `action` with the patch of any matrix.
template <class Action>
LODE_DEVICE void with_patch(const DeviceMatrix& matrix, Action&& action) {
  if (!is_trellis(matrix.type)) return with_dense_patch(matrix, action);
  with_trellis(matrix.type, [&]<class Trellis>(Trellis) { action(TrellisPatch<Trellis>{}); });
}

}  // namespace lode::gpu
