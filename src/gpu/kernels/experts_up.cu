#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {

LODE_KERNEL(ExpertsUp, 512, 2) {
  // The shared expert goes first, since its weights can be read before the routing is known.
  const bool shared = block().z == 0;
  const int row = block().y;
  const int slot = row * (args.used + 1) + (shared ? args.used : block().z - 1);
  const Factor(&factors)[2] = args.factors[shared ? 1 : 0];
  if (block().x * kGroup >= factors[0].matrix.rows) return;
  const int own = whole_warp();
  const int side = own & 1;  // gate or up
  const int tile = args.warp_tiles == 2 ? 0 : own >> 1 & 1;
  const int part = own >> (3 - args.warp_tiles);
  const int first_group = part * factors[side].warp_groups;
  const Factor& factor = factors[side];

  // Gate and up share their table and their input, unless their types differ.
  const bool alike = factors[0].matrix.type == factors[1].matrix.type;
  const auto room = [&](int of) {
    return shared_bytes() + (of != 0 && !alike ? ExpertsUp::room_bytes(factors[0].matrix) : 0);
  };
  const auto for_each_side = [&](auto&& visit) {
#pragma unroll 1
    for (int i = 0; i < (alike ? 1 : 2); ++i) visit(factors[i].matrix, room(i));
  };
  auto* results = reinterpret_cast<float*>(shared_bytes() + args.room);  // [part, side, row]
  uint8_t* buffers = reinterpret_cast<uint8_t*>(results + ExpertsUp::kMaxParts * 2 * kGroup) +
                     own * args.buffer_bytes;
  for_each_side([](const DeviceMatrix& matrix, uint8_t* to) { copy_grid(matrix, to); });

  const auto copy_input = [&] {
    await_inputs(args.stage);
    for_each_side([&](const DeviceMatrix& matrix, uint8_t* to) {
      copy_together(to + matrix.grid_bytes, input_at(args.input, matrix, row),
                    matrix.input_bytes(matrix.groups), thread(), threads());
    });
    commit_copies();
  };
  const uint8_t* data = factor.matrix.data;
  if (!shared) {
    copy_input();
    data = side != 0 ? args.choices[slot].up : args.choices[slot].gate;
  }
  WarpProduct<Inputs::kOne> product(
      factor,
      {data, block().x * kGroup + tile * kTileRows, args.warp_tiles * kTileRows, first_group,
       lesser(factor.warp_groups, factor.matrix.groups - first_group)},
      buffers);
  if (shared) {
    copy_input();
    await_copies<0>();
  }
  await_copies<2>();
  sync_block();

  const uint8_t* input =
      room(side) + factor.matrix.grid_bytes + factor.matrix.input_bytes(first_group);
  product.multiply(InputRows::at(input, 0, 1), reinterpret_cast<const uint32_t*>(room(side)),
                   [&](int next, const Floats4& sums) {
                     publish(sums, results + (part * 2 + side) * kGroup + (tile + next) * kTileRows,
                             0, 1);
                   });
  sync_block();
  if (own != 0) return;
  const auto sum = [&](int of) {
    return sum_parts<ExpertsUp::kMaxParts>(results + of * kGroup + lane(), 2 * kGroup,
                                           warps() >> (3 - args.warp_tiles));
  };
  store_input(args.out, slot, block().x * kGroup + lane(), silu(sum(0)) * sum(1));
}

}  // namespace lode::gpu
