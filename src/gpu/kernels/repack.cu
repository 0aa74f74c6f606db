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

/// A thread's share of as many chunks as a block reads from the host at a time.
class Haul {
 public:
  static constexpr int kEach = 4;
  static constexpr int kChunks = kEach * PullExperts::kThreads;

  Haul() = default;
  /// Starts to read the first of `count` chunks.
  LODE_DEVICE Haul(const Words4* from, int count) {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      chunks_[i] = place(i) < count ? load_from_host(from + place(i)) : Words4{};
  }

  LODE_DEVICE void put(Words4* to, int count) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (place(i) < count) to[place(i)] = chunks_[i];
    }
  }

 private:
  LODE_DEVICE static int place(int i) { return thread() + i * PullExperts::kThreads; }

  Words4 chunks_[kEach];
};

/// Some tiles of an arriving expert's matrix.
struct Piece {
  LODE_DEVICE Piece(const PullExperts& args, int index) {
    const Site& site = args.inbox->sites[index / args.pieces];
    const int own = index % args.pieces;
    m = (own >= args.parts[1].first_piece ? 1 : 0) + (own >= args.parts[2].first_piece ? 1 : 0);
    const PullExperts::Part& part = args.parts[m];
    const int first_tile = (own - part.first_piece) * part.piece_tiles;
    tiles = lesser(part.piece_tiles, part.to.tiles() - first_tile);
    chunks = tiles * kTileRows * part.from.row_bytes / kChunk;
    from = reinterpret_cast<const Words4*>(
        element(site.from[m], first_tile * kTileRows, part.from.row_bytes));
    to = element(args.inbox->addresses[m][site.expert], first_tile, part.to.tile_bytes());
  }

  int m, tiles, chunks;
  const Words4* from;
  const uint8_t* to;
};

}  // namespace

LODE_KERNEL(Repack, Repack::kWarps* kLanes, 1) {
  await_inputs(args.stage);
  const int index = block().x * warps() + warp();
  if (index < args.to.tiles() * args.to.patches)
    fill_patch(args.to, args.to.data, args.from, index);
}

LODE_KERNEL(PullExperts, PullExperts::kThreads, 3) {
  await_inputs(args.stage);
  const int pieces = args.inbox->arriving * args.pieces;
  Haul haul;
  const auto start_reading = [&](int index) {
    if (index >= pieces) return;
    const Piece piece(args, index);
    haul = Haul(piece.from, piece.chunks);
  };
  start_reading(block().x);
  for (int index = block().x; index < pieces; index += blocks().x) {
    const Piece piece(args, index);
    auto* landing = &shared_as<Words4>();
    haul.put(landing, piece.chunks);
#pragma unroll 1
    for (int done = Haul::kChunks; done < piece.chunks; done += Haul::kChunks)
      Haul(piece.from + done, piece.chunks - done).put(landing + done, piece.chunks - done);
    sync_block();

    start_reading(index + blocks().x);  // which keeps the link busy meanwhile
    const PullExperts::Part& part = args.parts[piece.m];
    Table rows = part.from;
    rows.data = shared_bytes();
    rows.rows = piece.tiles * kTileRows;
#pragma unroll 1
    for (int patch = warp(); patch < piece.tiles * part.to.patches; patch += warps())
      fill_patch(part.to, piece.to, rows, patch);
    sync_block();
  }
}

}  // namespace lode::gpu
