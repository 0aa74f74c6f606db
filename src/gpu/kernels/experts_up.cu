#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {
namespace {

/// Where `row` has `expert` among its choices, or -1.
LODE_DEVICE int place_of(const ExpertsUp& args, int row, int expert) {
  const Choice* choices = args.choices + row * (args.used + 1);
  const int own = lane() < args.used ? fresh(choices + lane()).expert : -1;
  return static_cast<int>(warp_max(own == expert ? lane() + 1 : 0)) - 1;
}

}  // namespace

LODE_KERNEL(ExpertsUp, 512, 2) {
  // The shared expert goes first, since its weights can be read before the routing is known.
  const bool shared = block().z == 0;
  const int row = block().y;
  const int partner = lesser(row ^ 1, blocks().y - 1);
  const int place = shared ? args.used : block().z - 1;
  const Factor(&factors)[2] = args.factors[shared ? 1 : 0];
  if (block().x * kGroup >= factors[0].matrix.rows || (shared && partner < row)) return;
  const int own = whole_warp();
  const int side = own & 1;  // gate or up
  const int tile = own >> 1 & 1;
  const int part = own >> 2;
  const Factor& factor = factors[side];

  // Gate and up share their table and their input, unless their types differ.
  const bool alike = factors[0].matrix.type == factors[1].matrix.type;
  uint8_t* rooms = write_zeros();
  const auto room = [&](int of) {
    return rooms + (of != 0 && !alike ? ExpertsUp::room_bytes(factors[0].matrix) : 0);
  };
  const auto for_each_side = [&](auto&& visit) {
#pragma unroll 1
    for (int i = 0; i < (alike ? 1 : 2); ++i) visit(factors[i].matrix, room(i));
  };
  auto& results = *reinterpret_cast<ExpertsUp::Results*>(rooms + args.room);
  uint8_t* buffers = rooms + args.room + sizeof results + own * args.buffer_bytes;
  for_each_side([](const DeviceMatrix& matrix, uint8_t* to) { copy_grid(matrix, to); });

  const uint8_t* data = factor.matrix.data;
  int partner_place = partner != row ? place : -1;
  const auto copy_inputs = [&] {
    for_each_side([&](const DeviceMatrix& matrix, uint8_t* to) {
#pragma unroll 1
      for (int i = 0; i < (partner_place < 0 ? 1 : 2); ++i) {
        copy_input(to + matrix.grid_bytes + i * pitch_for(matrix.input_bytes()),
                   input_at(args.inputs[shared ? 1 : 0], matrix, row + i), matrix, thread(),
                   threads());
      }
    });
    commit_copies();
  };
  if (!shared) {
    const Choice* at = pinned(args.choices + row * (args.used + 1) + place);
    if (!args.follows_pull || fresh(at).whereabouts == Whereabouts::kArriving)
      await_inputs(args.stage);
    const Choice choice = fresh(at);
    data = side != 0 ? choice.up : choice.gate;
    if (partner != row) partner_place = place_of(args, partner, choice.expert);
    if (choice.whereabouts == Whereabouts::kHost || (partner < row && partner_place >= 0))
      return await_all_copies();
    copy_inputs();
  }
  WarpProduct product(factor, Share::of(factor, data, 2 * block().x + tile, part), buffers);
  if (shared) {
    await_inputs(args.stage);
    copy_inputs();
    await_copies<0>();
  }
  await_copies<2>();
  sync_block();

  const int count = partner_place < 0 ? 1 : 2;
  const DeviceMatrix& matrix = factor.matrix;
  const uint8_t* input =
      room(side) + matrix.grid_bytes + part * factor.warp_patches * matrix.patch_input_bytes;
  product.multiply(InputRows<2>::at(input, pitch_for(matrix.input_bytes()), count),
                   reinterpret_cast<const uint32_t*>(room(side)), [&](int, const Floats4& sums) {
                     publish(sums, &results[part][side][0][tile * kTileRows], kGroup, count);
                   });
  sync_block();
  if (own >= count) return;
  const auto sum = [&](int of) {
    const float total = sum_parts<ExpertsUp::kMaxParts>(
        &results[0][of][own][lane()], sizeof results[0] / sizeof(float), warps() / 4);
    const float* scales = factors[of].matrix.scales;
    if (scales == nullptr) return total;
    return total * scales[fresh(args.choices + row * (args.used + 1) + place).expert];
  };
  store_input(args.out, (row + own) * (args.used + 1) + (own == 0 ? place : partner_place),
              block().x * kGroup + lane(), gated(sum(0), sum(1)));
}

}  // namespace lode::gpu
