#include "gpu/kernels/fragments.cuh"
#include "gpu/kernels/products.hpp"
#include "gpu/kernels/staging.cuh"

namespace lode::gpu {
namespace {

constexpr int kWarpTiles = Multiply::kWarpTiles;
constexpr int kInputTiles = Multiply::kInputs / kTileInputs;
using WarpSums = Floats4[kWarpTiles][kInputTiles];

/// What a warp has in shared memory: a patch of each of its tiles, and the input to go with them.
struct Patches {
  const uint8_t* of[kWarpTiles];
  const uint32_t* grid;
  InputRows<kTileInputs> input;
  int input_tile_pitch;
  int count;  // of the rows of input

  /// Calls `visit(n, rows)` for the tiles of input, or at least for those that hold a row.
  template <class Visit>
  LODE_DEVICE void for_each_input_tile(Visit&& visit) const {
#pragma unroll
    for (int n = 0; n < kInputTiles; ++n) {
      if (n % 2 == 0 && n * kTileInputs >= count) break;
      visit(n, input + n * input_tile_pitch);
    }
  }
};

// A warp unpacks its weights once for all of the block's input.

template <class Patch>
  requires(Patch::kTakesCodes)
LODE_DEVICE void add_patches(WarpSums& sums, const Patches& patches) {
  using Own = Product<Patch>;
  // Unrolled, this would not fit the instruction cache.
#pragma unroll 1
  for (int pair = 0; pair < Patch::kGroups / 2; ++pair) {
    const Operands weights[kWarpTiles] = {Patch::codes(patches.of[0], pair, patches.grid),
                                          Patch::codes(patches.of[1], pair, patches.grid)};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const unsigned group = 2 * pair + i;
      const typename Own::Scales scales[kWarpTiles] = {{patches.of[0], group},
                                                       {patches.of[1], group}};
      patches.for_each_input_tile([&](int n, const InputRows<kTileInputs>& rows) {
        const Words2 codes =
            load_two_tiles(rows.named + group * sizeof(CodeGroup) + lane() / 8 % 2 * kChunk);
#pragma unroll
        for (int m = 0; m < kWarpTiles; ++m) {
          typename Own::Biased biased;
          biased.add(weights[m].of[i], codes[0], codes[1]);
#pragma unroll
          for (int side = 0; side < 2; ++side)
            scales[m].add(sums[m][n], biased,
                          reinterpret_cast<const CodeGroup*>(rows.summed[side])[group], side);
        }
      });
    }
  }
}

template <class Patch>
  requires(!Patch::kTakesCodes)
LODE_DEVICE void add_patches(WarpSums& sums, const Patches& patches) {
  using Own = Product<Patch>;
  using Weights = typename Own::Weights;
  const Weights weights[kWarpTiles] = {Weights(patches.of[0]), Weights(patches.of[1])};
  patches.for_each_input_tile([&](int n, const InputRows<kTileInputs>& rows) {
    const typename Own::Inputs inputs(rows);
#pragma unroll
    for (int m = 0; m < kWarpTiles; ++m) Own::add(sums[m][n], weights[m], inputs);
  });
}

}  // namespace

LODE_KERNEL(Multiply, Multiply::kWarps* kLanes, Multiply::kBlocks) {
  await_inputs(args.stage);
  const Products& products = args.products;
  const int index = products.target_of(block().x);
  const Products::Target& target = products.targets[index];
  const DeviceMatrix& matrix = target.factor.matrix;
  const int batch = target.factor.batch;
  const int input_pitch = pitch_for(batch * matrix.patch_input_bytes);

  const uint8_t* data = matrix.data;
  int first = block().y * Multiply::kInputs;
  int count = lesser(products.rows - first, Multiply::kInputs);
  if (args.jobs != nullptr) {
    const ExpertJob job = args.jobs[block().y];
    if (job.count == 0) return;
    data = reinterpret_cast<const uint8_t* const*>(matrix.data)[job.expert];
    first = job.first;
    count = job.count;
  }
  const auto output_row = [&](int i) {
    return args.jobs != nullptr ? args.order[first + i] : first + i;
  };

  const int own = whole_warp();
  const uint32_t* grid = copy_grid(matrix, shared_bytes());
  uint8_t* inputs = shared_bytes() + matrix.grid_bytes;
  const int batch_bytes = batch * matrix.patch_bytes;
  uint8_t* weights = inputs + Multiply::kInputs * input_pitch + own * kWarpTiles * batch_bytes;
  const int first_tile =
      ((block().x - products.first_blocks[index]) * Multiply::kWarps + own) * kWarpTiles;
  const int tiles = lesser(matrix.tiles() - first_tile, kWarpTiles);
  data = element(data, first_tile, matrix.tile_bytes());

  // Eight threads copy a row of input.
  constexpr int kRowsAtOnce = Multiply::kWarps * kLanes / 8;
  int input_rows[Multiply::kInputs / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < Multiply::kInputs / kRowsAtOnce; ++i) {
    const int row = i * kRowsAtOnce + thread() / 8;
    input_rows[i] = row < count ? output_row(row) / args.fan_out : -1;
  }

  const auto copy_batch = [&](int patch, int patches) {
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      copy_patches(weights + tile * batch_bytes,
                   data + (tile * matrix.patches + patch) * matrix.patch_bytes,
                   patches * matrix.patch_bytes, Reuse::kSome);
    }
    const int start = patch * matrix.patch_input_bytes;
#pragma unroll 1
    for (int at = thread() % 8 * kChunk; at < patches * matrix.patch_input_bytes;
         at += 8 * kChunk) {
#pragma unroll
      for (int i = 0; i < Multiply::kInputs / kRowsAtOnce; ++i) {
        if (input_rows[i] < 0) continue;
        uint8_t* to = inputs + (i * kRowsAtOnce + thread() / 8) * input_pitch + at;
        if (start + at < matrix.groups * matrix.group_bytes()) {
          copy_async(to, input_at(products.input, matrix, input_rows[i]) + start + at);
        } else {
          store(to, Words4{});
        }
      }
    }
  };

  WarpSums sums = {};
  float unit = 1;
  const int slice_start = block().z * target.factor.warp_patches;
  const int slice_end = lesser(slice_start + target.factor.warp_patches, matrix.patches);
  for (int patch = slice_start; patch < slice_end; patch += batch) {
    const int patches = lesser(batch, slice_end - patch);
    copy_batch(patch, patches);
    await_all_copies();
    sync_block();
    with_patch(matrix, [&]<class Patch>(Patch) {
      unit = Patch::kUnit;
#pragma unroll 1
      for (int i = 0; i < patches && tiles > 0; ++i) {
        const uint8_t* upper = weights + i * Patch::kBytes;
        add_patches<Patch>(sums, {{upper, upper + batch_bytes},
                                  grid,
                                  InputRows<kTileInputs>::at(inputs + i * matrix.patch_input_bytes,
                                                             input_pitch, kTileInputs),
                                  kTileInputs * input_pitch,
                                  count});
      }
    });
    sync_block();
  }

#pragma unroll
  for (int i = 0; i < 2 * kInputTiles; ++i) {
    const int input = i / 2 * kTileInputs + 2 * tile_quad() + i % 2;
    if (input >= count) break;
    float* out = element(target.out, block().z * products.rows + output_row(input), target.stride);
#pragma unroll
    for (int j = 0; j < 2 * kWarpTiles; ++j) {
      const int row = first_tile * kTileRows + 8 * j + tile_line();
      if (row < matrix.rows) out[row] = sums[j / 2][i / 2][j % 2 * 2 + i % 2] * unit;
    }
  }
}

}  // namespace lode::gpu
