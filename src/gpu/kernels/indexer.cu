#include "gpu/kernels/attention.hpp"
#include "gpu/kernels/ranking.cuh"

namespace lode::gpu {

// The factor 1 / sqrt(di) changes no ranking, and is left out.
LODE_KERNEL(ScoreBlocks, ScoreBlocks::kWarps* kLanes, 1) {
  constexpr int kSize = AttentionLayer::kIndexHead;
  constexpr int kSteps = kSize / kGroup;
  const AttentionLayer& layer = args.layer;
  const int index = args.first_row + block().y;
  const Row row = fresh(layer.rows + index);
  await_inputs(args.stage);
  if (!layer.selects(row.position)) return;
  const int block_size = layer.indexer.block_size;
  const int count = (row.position + 1) / block_size;

  // A tile's rows are blocks and its columns heads. A lane takes eight consecutive values of both.
  const auto read = [](const uint16_t* head, Words4(&words)[kSteps]) {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) words[i] = load<Words4>(head + i * kGroup + 8 * tile_quad());
  };
  Words4 query[kSteps] = {};
  if (tile_line() < layer.indexer.heads) {
    read(element(layer.index_queries, index * layer.indexer.heads + tile_line(), kSize), query);
  }

  const int stride = blocks().x * warps() * kTileRows;
  for (int first = (block().x * warps() + warp()) * kTileRows; first < count; first += stride) {
    Words4 keys[2][kSteps];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int position = lesser(first + tile_line() + 8 * r, count - 1) * block_size;
      read(element(layer.block_keys, layer.cell(row.slot, position) / block_size, kSize), keys[r]);
    }
    Floats4 sums = {};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
#pragma unroll
      for (int j = 0; j < 4; j += 2) {
        mma_f16(sums, {{keys[0][i][j], keys[1][i][j], keys[0][i][j + 1], keys[1][i][j + 1]}},
                query[i][j], query[i][j + 1]);
      }
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float score = lane_sum<4>(fmaxf(sums[2 * r], 0) + fmaxf(sums[2 * r + 1], 0));
      const int at = first + tile_line() + 8 * r;
      if (tile_quad() == 0 && at < count) *element(args.scores, block().y, args.stride, at) = score;
    }
  }
}

LODE_KERNEL(SelectBlocks, SelectBlocks::kThreads, 1) {
  struct Shared {
    CutSpace cut;
    uint32_t partials[2][kLanes];
  };
  static_assert(sizeof(Shared) <= SelectBlocks::kSharedBytes);
  auto& shared = shared_as<Shared>();
  const AttentionLayer& layer = args.layer;
  const int index = args.first_row + block().x;
  const Row row = fresh(layer.rows + index);
  await_inputs(args.stage);
  if (!layer.selects(row.position)) return;
  const int block_size = layer.indexer.block_size;
  const int count = (row.position + 1) / block_size;
  const float* scores = element(args.scores, block().x, args.stride);

  // A thread takes a run of consecutive blocks, so that the chosen ones come out in order.
  const int each = round_up(ceil_div(count, threads()), 4);
  const auto for_each_block = [&](auto&& visit) {
    for (int first = thread() * each; first < lesser((thread() + 1) * each, count); first += 4) {
      const auto four = load<Floats4>(scores + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < count) visit(first + i, order_key(four[i]));
      }
    }
  };
  const Cut cut = find_cut(layer.budget_blocks(), shared.cut, [&](auto&& visit) {
    for_each_block([&](int, uint32_t key) { visit(key, 1); });
  });

  uint32_t above = 0;
  uint32_t ties = 0;
  for_each_block([&](int, uint32_t key) {
    above += key > cut.key ? 1 : 0;
    ties += key == cut.key ? 1 : 0;
  });
  above = sum_before(above, shared.partials[0]);
  ties = sum_before(ties, shared.partials[1]);
  int* chosen = element(layer.chosen, index, layer.budget_blocks(), above + lesser(ties, cut.ties));
  for_each_block([&](int at, uint32_t key) {
    if (key > cut.key || (key == cut.key && ties++ < cut.ties))
      *chosen++ = layer.cell(row.slot, at * block_size);
  });
}

}  // namespace lode::gpu
