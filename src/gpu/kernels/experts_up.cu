#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

LODE_KERNEL(ExpertsUp, ExpertsUp::kMaxWarps* kLanes, 1) {
  // The shared expert goes first, since its weights can be read before the routing is known.
  const bool shared = block().y == 0;
  const int slot = block().z * (args.used + 1) + (shared ? args.used : block().y - 1);
  const int parts = warps() / 4;
  const int tile = warp() / parts;
  const bool is_up = tile >= 2;
  const Factor(&factors)[2] = args.factors[shared ? 1 : 0];
  const Factor& factor = factors[is_up ? 1 : 0];
  if (block().x * kGroup >= factor.matrix.rows) return;

  const uint32_t* gate_grid = copy_grid(factors[0].matrix, shared_bytes());
  const uint32_t* up_grid =
      factors[1].matrix.grid == factors[0].matrix.grid
          ? gate_grid
          : copy_grid(factors[1].matrix,
                      shared_bytes() + sizeof(uint32_t) * factors[0].matrix.grid_words);
  sync_block();

  const uint8_t* data = factor.matrix.data;
  const uint8_t* down = nullptr;
  if (!shared) {
    begin_as_fence(args.stage);
    const Choice choice = args.choices[slot];
    data = is_up ? choice.up : choice.gate;
    down = choice.down;
  }
  uint8_t* buffers = shared_bytes() + args.grid_bytes;
  const WarpProduct<Inputs::kOne> product(
      factor.matrix, factor.panel, data, block().x * kGroup + tile % 2 * kTileRows,
      warp() % parts * factor.warp_groups, factor.warp_groups, buffers + warp() * args.warp_bytes);
  if (shared) {
    begin_as_fence(args.stage);
  } else if (warp() == 0) {
    const int share = args.down_bytes / (factor.matrix.rows / kGroup) / kChunk * kChunk;
    prefetch(down + block().x * share, share);
  }

  product.publish(product.times(args.input, block().z, 1, is_up ? up_grid : gate_grid));
  sync_block();
  if (warp() != 0) return;
  const auto sum = [&](int first_tile) {
    const uint8_t* first = buffers + (first_tile + lane() / kTileRows) * parts * args.warp_bytes;
    return result(first, args.warp_bytes, parts, 0, lane() % kTileRows);
  };
  store_input(args.out, slot, block().x * kGroup + lane(), silu(sum(0)) * sum(2));
}

}  // namespace lode::gpu
