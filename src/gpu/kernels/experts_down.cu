#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

LODE_KERNEL(ExpertsDown, 1024, 1) {
  allow_next_kernel();
  const int row = block().y;
  const int slot = row * (args.used + 1) + warp();
  const bool shared = warp() == args.used;
  const Factor& factor = shared ? args.shared : args.routed;
  const Choice choice = fresh(args.choices + slot);  // ExpertsUp is a fence

  uint8_t* buffers = shared_bytes() + args.grid_bytes;
  const WarpProduct<Inputs::kOne> product(
      factor.matrix, factor.panel, shared ? factor.matrix.data : choice.down, block().x * kTileRows,
      0, factor.matrix.groups, buffers + warp() * args.warp_bytes);
  const uint32_t* routed_grid = copy_grid(args.routed.matrix, shared_bytes());
  const uint32_t* shared_grid = copy_grid(
      args.shared.matrix, shared_bytes() + sizeof(uint32_t) * args.routed.matrix.grid_words);
  if (args.grid_bytes != 0) sync_block();
  await_inputs(args.stage);

  const bool writes = thread() < kTileRows;
  const Depositor depositor(args.deposit, row, block().x * kTileRows + thread(), writes);
  Floats4 sums = product.times(args.input, slot, 1, shared ? shared_grid : routed_grid);
  sums[0] *= choice.weight;
  sums[2] *= choice.weight;
  product.publish(sums);
  sync_block();
  if (writes) depositor.add(result(buffers, args.warp_bytes, warps(), 0, thread()));
}

}  // namespace lode::gpu
