#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

LODE_KERNEL(ExpertsDown, (Route::kMaxUsed + 1) * kLanes, 2) {
  const int own = whole_warp();
  const int row = block().y;
  const int slot = row * (args.used + 1) + own;
  const bool shared = own == args.used;
  const Factor& factor = args.factors[shared ? 1 : 0];
  const DeviceMatrix& matrix = factor.matrix;
  const int first_row = block().x * args.rows;
  const int rows = lesser(args.rows, matrix.rows - first_row);
  const Choice choice = fresh(args.choices + slot);

  const int routed_grid = args.factors[0].matrix.grid_bytes;
  copy_grid(args.factors[0].matrix, shared_bytes());
  copy_grid(args.factors[1].matrix, shared_bytes() + routed_grid);
  auto* results = reinterpret_cast<float*>(shared_bytes() + routed_grid +
                                           args.factors[1].matrix.grid_bytes);  // [choice, row]
  uint8_t* input = reinterpret_cast<uint8_t*>(results + warps() * args.rows) +
                   own * ExpertsDown::warp_bytes(args.factors[0]);
  WarpProduct<Inputs::kOne> product(
      factor, {shared ? matrix.data : choice.down, first_row, rows, 0, matrix.groups},
      input + matrix.input_bytes(matrix.groups));

  const uint8_t* from = pinned(input_at(args.input, matrix, slot));
  await_inputs(args.stage);
  copy_together(input, from, matrix.input_bytes(matrix.groups), lane(), kLanes);
  await_all_copies();
  sync_block();
  const auto* grid = reinterpret_cast<const uint32_t*>(shared_bytes() + (shared ? routed_grid : 0));
  product.multiply(InputRows::at(input, 0, 1), grid, [&](int tile, const Floats4& sums) {
    publish({{sums[0] * choice.weight, 0, sums[2] * choice.weight, 0}},
            results + own * args.rows + tile * kTileRows, 0, 1);
  });

  const bool writes = thread() < rows;
  const Depositor depositor(args.deposit, row, first_row + thread(), writes);
  sync_block();
  if (writes) depositor.add(sum_parts<Route::kMaxUsed + 1>(results + thread(), args.rows, warps()));
}

}  // namespace lode::gpu
