#pragma once

#include "gpu/kernels/products.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

template <Inputs Kind>
LODE_DEVICE void project(const Project& args) {
  allow_next_kernel();
  const Products& products = args.products;
  const Products::Target& target = products.target_of(block().y);
  const Factor& factor = target.factor;
  const int first_row = (block().y - target.first_tile) * kTileRows;
  const int first_input = block().x * kTileInputs;
  const int count = Kind == Inputs::kOne ? 1 : lesser(products.rows - first_input, kTileInputs);

  uint8_t* buffers = shared_bytes() + products.grid_bytes;
  const WarpProduct<Kind> product(factor.matrix, factor.panel, factor.matrix.data, first_row,
                                  warp() * factor.warp_groups, factor.warp_groups,
                                  buffers + warp() * args.warp_bytes);
  const uint32_t* grid = copy_grid(factor.matrix, shared_bytes());
  if (factor.matrix.grid_words != 0) sync_block();
  await_inputs(args.stage);

  const int input = thread() / kTileRows;
  const int row = thread() % kTileRows;
  const bool writes = input < count && first_row + row < factor.matrix.rows;
  const bool deposits = args.deposit.residual != nullptr;
  const Depositor depositor(args.deposit, first_input + input, first_row + row, writes && deposits);

  product.publish(product.times(products.input, first_input, count, grid));
  sync_block();
  if (!writes) return;
  const float sum = result(buffers, args.warp_bytes, warps(), input, row);
  if (deposits) {
    depositor.add(sum);
  } else {
    *element(target.out, first_input + input, target.stride, first_row + row) = sum;
  }
}

}  // namespace lode::gpu
