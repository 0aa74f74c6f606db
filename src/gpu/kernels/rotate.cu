#include "gpu/kernels/rotate.hpp"

#include "gpu/kernels/basics.cuh"
#include "ops/rotation.hpp"

namespace lode::gpu {

LODE_KERNEL(Rotate, Rotate::kWarps* kLanes, 8) {
  static_assert(kRotationRun == 4 * kLanes);
  const int run = block().x * warps() + warp();
  const int index = run / args.runs;
  const int row = index + index / args.period;
  const int column = run % args.runs * kRotationRun + 4 * lane();
  const auto signs = load<Floats4>(args.signs + column);
  await_inputs(args.stage);
  if (index >= args.rows) return;

  Floats4 x = load_four(args.from, row, column);
#pragma unroll
  for (int i = 0; i < 4; ++i) x[i] *= signs[i];
  x = {{x[0] + x[1], x[0] - x[1], x[2] + x[3], x[2] - x[3]}};
  x = {{x[0] + x[2], x[1] + x[3], x[0] - x[2], x[1] - x[3]}};
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
#pragma unroll
    for (float& value : x.values)
      value = shuffle_xor(value, distance) + ((lane() & distance) == 0 ? value : -value);
  }
#pragma unroll
  for (float& value : x.values) value *= kRotationUnit;
  store_four(args.to, row, column, x);
}

}  // namespace lode::gpu
