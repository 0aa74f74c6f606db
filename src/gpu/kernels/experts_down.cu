#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

LODE_KERNEL(ExpertsDown, (Route::kMaxUsed + 1) * kLanes, 2) {
  const int own = whole_warp();
  const int row = block().x;
  const int slot = row * (args.used + 1) + own;
  const bool shared = own == args.used;
  const Factor& factor = args.factors[shared ? 1 : 0];
  const DeviceMatrix& matrix = factor.matrix;
  const int first_tile = block().y * args.tiles;
  const int tiles = lesser(args.tiles, matrix.tiles() - first_tile);
  const int rows = args.tiles * kTileRows;
  Choice choice = fresh(args.choices + slot);
  const bool on_host = !shared && choice.whereabouts == Whereabouts::kHost;

  uint8_t* routed_grid = write_zeros();
  uint8_t* shared_grid = routed_grid + args.factors[0].matrix.grid_bytes;
  auto* results =
      reinterpret_cast<float*>(shared_grid + args.factors[1].matrix.grid_bytes);  // [choice, row]
  uint8_t* input = reinterpret_cast<uint8_t*>(results + warps() * rows) +
                   own * ExpertsDown::warp_bytes(args.factors[0]);
  copy_grid(args.factors[0].matrix, routed_grid);
  copy_grid(args.factors[1].matrix, shared_grid);
  const int column = first_tile * kTileRows + thread();
  const bool writes = thread() < tiles * kTileRows;

  WarpProduct product(factor,
                      {element(shared ? matrix.data : choice.down, first_tile, matrix.tile_bytes()),
                       on_host ? 0 : tiles, matrix.patches},
                      input + matrix.input_bytes());

  if (matrix.scales != nullptr) choice.weight *= matrix.scales[choice.expert];
  const uint8_t* from = pinned(input_at(args.input, matrix, slot));
  await_inputs(args.stage);
  copy_input(input, from, matrix, lane(), kLanes);
  const Depositor depositor(args.deposit, row, column, writes);
#pragma unroll 1
  for (int i = lane(); on_host && i < tiles * kTileRows / 4; i += kLanes) {
    const auto* first = reinterpret_cast<const Words4*>(choice.down) + first_tile * kTileRows / 4;
    const auto sums = bits_as<Floats4>(load_from_host(first + i));
#pragma unroll
    for (int j = 0; j < 4; ++j) results[own * rows + 4 * i + j] = sums[j] * choice.weight;
  }
  await_all_copies();
  sync_block();
  product.multiply(InputRows<1>::at(input, 0, 1),
                   reinterpret_cast<const uint32_t*>(shared ? shared_grid : routed_grid),
                   [&](int tile, const Floats4& sums) {
                     publish({{sums[0] * choice.weight, 0, sums[2] * choice.weight, 0}},
                             results + own * rows + tile * kTileRows, 0, 1);
                   });
  sync_block();
  if (writes)
    depositor.add(args.deposit, row, column,
                  sum_parts<Route::kMaxUsed + 1>(results + thread(), rows, warps()));
}

}  // namespace lode::gpu
