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
  constexpr int kUnit = Product::kInteger ? Product::kBlockGroups : Product::kStepGroups;
#pragma unroll 1
  for (int first = 0; first < groups; first += kUnit) {
#pragma unroll
    for (int group = 0; group < kUnit; ++group) {
      if (!Product::kInteger && first + group >= groups) break;
      const typename Product::Weights weights[kWarpTiles] = {{upper, group}, {lower, group}};
#pragma unroll
      for (int n = 0; n < kInputTiles; ++n) {
        if (n % 4 == 0 && n * kTileInputs >= count) break;
        const typename Product::Inputs inputs(input + n * tile_pitch, group);
#pragma unroll
        for (int m = 0; m < kWarpTiles; ++m) Product::add(sums[m][n], weights[m], inputs);
      }
    }
    constexpr int kBytes = Product::kStepBytes * kUnit / Product::kStepGroups;
    upper = upper + kBytes;
    lower = lower + kBytes;
    input = input + kUnit * static_cast<int>(sizeof(typename Product::Group));
  }
}

}  // namespace

LODE_KERNEL(Multiply, Multiply::kWarps* kLanes, 3) {
  begin(args.stage);
  const Products& products = args.products;
  const Products::Target& target = products.target_of(block().x);
  const DeviceMatrix& matrix = target.factor.matrix;
  const Panel& panel = target.factor.panel;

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

  const uint32_t* grid = copy_grid(matrix, shared_bytes());
  uint8_t* inputs = shared_bytes() + products.grid_bytes;
  const int tile_bytes = kTileRows * panel.weight_pitch;
  uint8_t* weights =
      inputs + Multiply::kInputs * panel.input_pitch + warp() * kWarpTiles * tile_bytes;
  const int first_row =
      (block().x - target.first_tile) * Multiply::kRows + warp() * kWarpTiles * kTileRows;
  const bool has_rows = first_row < matrix.rows;
  const WeightTile upper(matrix, data, first_row, panel.weight_pitch);
  const WeightTile lower(matrix, data, first_row + kTileRows, panel.weight_pitch);

  // Eight threads copy a row of input.
  constexpr int kRowsAtOnce = Multiply::kWarps * kLanes / 8;
  int input_rows[Multiply::kInputs / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < Multiply::kInputs / kRowsAtOnce; ++i) {
    const int row = i * kRowsAtOnce + thread() / 8;
    input_rows[i] = row < count ? output_row(row) / args.fan_out : -1;
  }

  WarpSums sums = {};
  for (int group = 0; group < matrix.groups; group += panel.groups) {
    const int groups = lesser(panel.groups, matrix.groups - group);
    if (has_rows) {
      upper.copy(weights, group, groups);
      lower.copy(weights + tile_bytes, group, groups);
    }
#pragma unroll
    for (int i = 0; i < Multiply::kInputs / kRowsAtOnce; ++i) {
      if (input_rows[i] < 0) continue;
      const uint8_t* from = input_at(products.input, matrix, input_rows[i], group);
      uint8_t* to = inputs + (i * kRowsAtOnce + thread() / 8) * panel.input_pitch;
      for (int at = thread() % 8 * kChunk; at < matrix.input_bytes(groups); at += 8 * kChunk) {
        copy_async(to + at, from + at);
      }
    }
    commit_copies();
    await_copies<0>();
    sync_block();
    if (has_rows) {
      with_product(matrix, [&]<class Product>(Product) {
        add_panel<Product>(sums, upper.in(weights, group, grid),
                           lower.in(weights + tile_bytes, group, grid),
                           InputRows::at(inputs, panel.input_pitch, kTileInputs),
                           kTileInputs * panel.input_pitch, groups, count);
      });
    }
    sync_block();
  }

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
