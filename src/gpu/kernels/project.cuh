#pragma once

#include "gpu/kernels/products.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

template <int Rows>
LODE_DEVICE void project(const Project& args) {
  const Products& products = args.products;
  const int index = products.target_of(block().y);
  const Products::Target& target = products.targets[index];
  const Factor& factor = target.factor;
  const DeviceMatrix& matrix = factor.matrix;
  const int first_input = block().x * target.inputs;
  const int count = Rows == 1 ? 1 : lesser(products.rows - first_input, target.inputs);
  if (count <= 0) return;
  const int own = whole_warp();
  const int own_tile = own & ((1 << target.tile_bits) - 1);
  const int tile = ((block().y - products.first_blocks[index]) << target.tile_bits) + own_tile;
  const int part = own >> target.tile_bits;
  const int parts = warps() >> target.tile_bits;

  uint8_t* buffers = write_zeros();
  uint8_t* table = buffers + warps() * factor.buffer_bytes;
  uint8_t* inputs = table + matrix.grid_bytes;
  const int pitch = pitch_for(matrix.input_bytes());
  const int results_each = target.inputs * kTileRows;
  float* results =
      reinterpret_cast<float*>(inputs + target.inputs * pitch) + own_tile * parts * results_each;
  // A tile's slices follow each other.
  const uint8_t* data =
      element(matrix.data, tile * (blocks().z - 1) + block().z, matrix.tile_bytes());
  WarpProduct product(factor, Share::of(factor, data, tile, part),
                      buffers + own * factor.buffer_bytes);
  const uint32_t* grid = copy_grid(matrix, table);

  // In the end, each half of a warp finishes the tile for some rows of input.
  int input = 2 * part + lane() / kTileRows;
  const int row = tile * kTileRows + lane() % kTileRows;
  const bool writes = input < count && row < matrix.rows;
  const bool deposits = args.deposit.residual != nullptr;

  const uint8_t* from =
      pinned(input_at(products.input, matrix, first_input) + block().z * matrix.input_bytes());
  await_inputs(args.stage);
#pragma unroll 1
  for (int r = 0; r < count; ++r) {
    copy_input(inputs + r * pitch, from + r * products.input.groups * matrix.group_bytes(), matrix,
               thread(), threads());
  }
  Depositor depositor(args.deposit, first_input + input, row, writes && deposits);
  await_all_copies();
  sync_block();
  product.multiply_dense(
      InputRows<Rows>::at(inputs + part * factor.warp_patches * matrix.patch_input_bytes, pitch,
                          count),
      grid, [&](int, const Floats4& sums) {
        publish(sums, results + part * results_each, kTileRows, count);
      });
  sync_block();

  if (!writes) return;
#pragma unroll 1
  while (true) {
    const float sum = sum_parts<Project::kMaxWarps>(
        results + input * kTileRows + lane() % kTileRows, results_each, parts);
    if (deposits) {
      depositor.add(args.deposit, first_input + input, row, sum);
    } else {
      *element(target.out, block().z * products.rows + first_input + input, target.stride, row) =
          sum;
    }
    input += 2 * parts;
    if (Rows == 1 || input >= count) return;
    depositor = Depositor(args.deposit, first_input + input, row, deposits);
  }
}

}  // namespace lode::gpu
