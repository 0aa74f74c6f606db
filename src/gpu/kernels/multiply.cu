#include "gpu/kernels/products.hpp"
#include "gpu/kernels/staging.cuh"

namespace lode::gpu {
namespace {

constexpr int kWarpTiles = Multiply::kWarpTiles;
constexpr int kInputTiles = Multiply::kInputs / kTileInputs;
using WarpSums = Floats4[kWarpTiles][kInputTiles];

/// A warp decodes its weights once for all of the block's input.
template <class Product>
LODE_DEVICE void add_panel(WarpSums& sums, WeightRows upper, WeightRows lower, InputRows input,
                           int tile_pitch, int groups, int count) {
  // Unrolled, this would not fit the instruction cache.
#pragma unroll 1
  for (int group = 0; group < groups; ++group) {
    const typename Product::Weights weights[kWarpTiles] = {{upper, group}, {lower, group}};
#pragma unroll
    for (int n = 0; n < kInputTiles; ++n) {
      if (n % 4 == 0 && n * kTileInputs >= count) break;
      const typename Product::Inputs inputs(input + n * tile_pitch, group);
#pragma unroll
      for (int m = 0; m < kWarpTiles; ++m) Product::add(sums[m][n], weights[m], inputs);
    }
  }
}

}  // namespace

LODE_KERNEL(Multiply, Multiply::kWarps* kLanes, 3) {
  await_inputs(args.stage);
  const Products& products = args.products;
  const int index = products.target_of(block().x);
  const Products::Target& target = products.targets[index];
  const DeviceMatrix& matrix = target.factor.matrix;
  const Factor& factor = target.factor;
  const Panel& panel = factor.panel;
  const int input_pitch = pitch_for(matrix.input_bytes(panel.groups));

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
  const int tile_bytes = kTileRows * panel.pitch;
  uint8_t* weights = inputs + Multiply::kInputs * input_pitch + own * kWarpTiles * tile_bytes;
  const int first_row =
      (block().x - products.first_blocks[index]) * Multiply::kRows + own * kWarpTiles * kTileRows;
  const bool has_rows = first_row < matrix.rows;
  data = element(data, first_row, matrix.row_bytes);

  // Eight threads copy a row of input.
  constexpr int kRowsAtOnce = Multiply::kWarps * kLanes / 8;
  int input_rows[Multiply::kInputs / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < Multiply::kInputs / kRowsAtOnce; ++i) {
    const int row = i * kRowsAtOnce + thread() / 8;
    input_rows[i] = row < count ? output_row(row) / args.fan_out : -1;
  }

  const auto copy_panel = [&](int group, int groups) {
#pragma unroll 1
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      const int rows = matrix.rows - first_row - tile * kTileRows;
      if (rows <= 0) break;
      copy_tile(weights + tile * tile_bytes, factor,
                data + (tile * kTileRows * matrix.row_bytes + matrix.bytes(group)),
                matrix.bytes(groups), rows, Reuse::kSome);
    }
#pragma unroll 1
    for (int at = thread() % 8 * kChunk; at < matrix.input_bytes(groups); at += 8 * kChunk) {
#pragma unroll
      for (int i = 0; i < Multiply::kInputs / kRowsAtOnce; ++i) {
        if (input_rows[i] < 0) continue;
        copy_async(inputs + (i * kRowsAtOnce + thread() / 8) * input_pitch + at,
                   input_at(products.input, matrix, input_rows[i], group) + at);
      }
    }
    commit_copies();
  };

  WarpSums sums = {};
  with_product(matrix, [&]<class Product>(Product) {
    for (int group = 0; group < matrix.groups; group += panel.groups) {
      const int groups = lesser(panel.groups, matrix.groups - group);
      copy_panel(group, groups);
      await_copies<0>();
      sync_block();
      if (has_rows) {
        const WeightRows upper =
            tile_at(weights, factor, lead_of(data) + matrix.bytes(group), grid);
        add_panel<Product>(sums, upper, upper + tile_bytes,
                           InputRows::at(inputs, input_pitch, kTileInputs),
                           kTileInputs * input_pitch, groups, count);
      }
      sync_block();
    }
  });

#pragma unroll
  for (int i = 0; i < 2 * kInputTiles; ++i) {
    const int input = 4 * i + tile_quad();
    if (input >= count) break;
    float* out = element(target.out, output_row(input), target.stride);
#pragma unroll
    for (int j = 0; j < 2 * kWarpTiles; ++j) {
      const int row = first_row + 8 * j + spread_line();
      if (row < matrix.rows) out[row] = sums[j / 2][i / 2][j % 2 * 2 + i % 2];
    }
  }
}

}  // namespace lode::gpu
