#include "gpu/kernels/hand_over.hpp"
#include "gpu/kernels/patches.cuh"
#include "gpu/kernels/products.hpp"

namespace lode::gpu {
namespace {

/// A warp writes patch `index` of the rows `from`, whose patches start at `to`.
LODE_DEVICE void fill_patch(const DeviceMatrix& matrix, const uint8_t* to, const Table& from,
                            int index) {
  uint8_t* patch = element(const_cast<uint8_t*>(to), index, matrix.patch_bytes);
  with_patch(matrix, [&]<class Patch>(Patch) {
    Patch::fill(
        patch, {from, index / matrix.patches * kTileRows, index % matrix.patches * Patch::kGroups});
  });
}

/// The block copies `count` chunks, with enough reads under way to fill the link.
LODE_DEVICE void copy_from_host(Words4* to, const Words4* from, int count) {
  constexpr int kAtOnce = 4;
#pragma unroll 1
  for (int first = thread(); first < count; first += kAtOnce * threads()) {
    Words4 chunks[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int at = first + i * threads();
      chunks[i] = at < count ? load_from_host(from + at) : Words4{};
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (const int at = first + i * threads(); at < count) to[at] = chunks[i];
    }
  }
}

}  // namespace

LODE_KERNEL(Repack, Repack::kWarps* kLanes, 1) {
  await_inputs(args.stage);
  const int index = block().x * warps() + warp();
  if (index < args.to.tiles() * args.to.patches)
    fill_patch(args.to, args.to.data, args.from, index);
}

LODE_KERNEL(PullExperts, PullExperts::kThreads, 4) {
  await_inputs(args.stage);
  const Inbox& inbox = *args.inbox;
  const int pieces = inbox.arriving * args.pieces;
  for (int index = block().x; index < pieces; index += blocks().x) {
    const Site& site = inbox.sites[index / args.pieces];
    const int piece = index % args.pieces;
    const int m =
        (piece >= args.parts[1].first_piece ? 1 : 0) + (piece >= args.parts[2].first_piece ? 1 : 0);
    const PullExperts::Part& part = args.parts[m];
    const int first_tile = (piece - part.first_piece) * part.piece_tiles;
    const int tiles = lesser(part.piece_tiles, part.to.tiles() - first_tile);

    Table rows = part.from;
    rows.data = shared_bytes();
    rows.rows = tiles * kTileRows;
    const uint8_t* from = element(site.from[m], first_tile * kTileRows, rows.row_bytes);
    copy_from_host(&shared_as<Words4>(), reinterpret_cast<const Words4*>(from),
                   rows.rows * rows.row_bytes / kChunk);
    sync_block();
    const uint8_t* to = element(inbox.addresses[m][site.expert], first_tile, part.to.tile_bytes());
#pragma unroll 1
    for (int patch = warp(); patch < tiles * part.to.patches; patch += warps())
      fill_patch(part.to, to, rows, patch);
    sync_block();
  }
}

}  // namespace lode::gpu
