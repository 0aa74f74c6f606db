#pragma once

#include "gpu/kernels/products.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

template <Inputs Kind>
LODE_DEVICE void project(const Project& args) {
  const Products& products = args.products;
  const int index = products.target_of(block().y);
  const Products::Target& target = products.targets[index];
  const Factor& factor = target.factor;
  const DeviceMatrix& matrix = factor.matrix;
  const int first_input = block().x * target.inputs;
  const int count = Kind == Inputs::kOne ? 1 : lesser(products.rows - first_input, target.inputs);
  if (count <= 0) return;
  const int first_row = (block().y - products.first_blocks[index]) * target.rows;
  const int rows = lesser(target.rows, matrix.rows - first_row);
  const int part = whole_warp();
  const int first_group = part * factor.warp_groups;

  uint8_t* inputs = shared_bytes() + matrix.grid_bytes;
  const int pitch = pitch_for(matrix.input_bytes(matrix.groups));
  auto* results = reinterpret_cast<float*>(inputs + target.inputs * pitch);  // [part, input, row]
  const int part_results = target.inputs * target.rows;
  uint8_t* buffers =
      reinterpret_cast<uint8_t*>(results + warps() * part_results) + part * factor.buffer_bytes;
  const uint32_t* grid = copy_grid(matrix, shared_bytes());
  WarpProduct<Kind> product(factor,
                            {matrix.data, first_row, rows, first_group,
                             lesser(factor.warp_groups, matrix.groups - first_group)},
                            buffers);

  const uint8_t* from = pinned(input_at(products.input, matrix, first_input));
  await_inputs(args.stage);
#pragma unroll 1
  for (int r = 0; r < count; ++r) {
    copy_together(inputs + r * pitch, from + r * matrix.input_bytes(products.input.groups),
                  matrix.input_bytes(matrix.groups), thread(), threads());
  }
  await_all_copies();
  sync_block();
  product.multiply(InputRows::at(inputs + matrix.input_bytes(first_group), pitch, count), grid,
                   [&](int tile, const Floats4& sums) {
                     publish(sums, results + part * part_results + tile * kTileRows, target.rows,
                             count);
                   });

  // Sixteen threads finish a tile for one row of input.
  const bool deposits = args.deposit.residual != nullptr;
  const int input = Kind == Inputs::kOne ? 0 : thread() / kTileRows;
  const int step = Kind == Inputs::kOne ? threads() : kTileRows;
  int row = Kind == Inputs::kOne ? thread() : thread() % kTileRows;
  const bool writes = input < count && row < rows;
  Depositor depositor(args.deposit, first_input + input, first_row + row, writes && deposits);
  sync_block();
  if (!writes) return;
#pragma unroll 1
  while (true) {
    const float sum =
        sum_parts<Project::kMaxWarps>(results + input * target.rows + row, part_results, warps());
    if (deposits) {
      depositor.add(sum);
    } else {
      *element(target.out, first_input + input, target.stride, first_row + row) = sum;
    }
    row += step;
    if (row >= rows) return;
    depositor = Depositor(args.deposit, first_input + input, first_row + row, deposits);
  }
}

}  // namespace lode::gpu
