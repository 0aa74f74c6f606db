#include "gpu/kernels/attention.hpp"

#include <algorithm>

#include "gpu/products.hpp"

namespace lode::gpu {
namespace {

/// A prompt's rows are scored in batches, since each has a score for every block before it.
constexpr size_t kMostScores = size_t{16} << 20;

int score_stride(const IndexerShape& indexer, int positions) {
  return round_up(positions / std::max(indexer.block_size, 1) + 1, 4);
}

struct Scratch {
  Scratch(Arena& arena, const Load& load) {
    const IndexerShape& indexer = load.shape.indexer;
    layer.shape = load.shape.attention;
    const int heads = layer.shape.query_heads;
    const int size = layer.shape.head_size;
    layer.stride =
        layer.query_width() + 2 * layer.key_width() + (indexer.heads + 1) * indexer.head_size;
    projected = arena.take<float>(load.rows, layer.stride);
    layer.projected = projected;
    layer.queries = arena.take<uint16_t>(load.rows, heads, size);

    // A prompt has rows enough to fill the card without cutting them up.
    parts.limit = load.decodes() ? AttentionParts::kMost : 1;
    parts.outputs = arena.take<float>(load.rows, heads, parts.limit, size);
    parts.sums = arena.take<Floats2>(load.rows, heads, parts.limit);
    merged = arena.take_either_input(load.rows, heads * size);
    if (indexer.heads == 0) return;

    layer.index_queries = arena.take<uint16_t>(load.rows, indexer.heads, indexer.head_size);
    layer.chosen = arena.take<int>(load.rows, indexer.budget / indexer.block_size);
    const size_t row_scores = score_stride(indexer, load.context + 2 * kMaxWindow);
    score_count = std::min(load.rows * row_scores, std::max(kMostScores, row_scores));
    scores = arena.take<float>(score_count);
  }

  AttentionLayer layer{};
  AttentionParts parts{};
  float* projected = nullptr;
  Input merged{};
  size_t score_count = 0;
  float* scores = nullptr;
};

AttentionLayer bind(AttentionLayer layer, const Pass& pass, const AttentionWeights& weights) {
  const AttentionCache& cache = pass.memory.attention[weights.index];
  if (weights.indexer.query) layer.indexer = pass.shape.indexer;
  layer.rows = pass.values.rows;
  layer.pages = pass.memory.pages;
  layer.slot_pages = pass.memory.slot_pages;
  layer.keys = cache.keys;
  layer.values = cache.values;
  layer.value_exponents = cache.value_exponents;
  layer.block_keys = cache.block_keys;
  layer.raw_keys = cache.raw_keys;
  return layer;
}

void prepare_heads(const Pass& pass, const AttentionLayer& layer, const AttentionWeights& weights) {
  const IndexerShape& indexer = layer.indexer;
  const int heads = layer.shape.query_heads + 2 * layer.shape.kv_heads + indexer.heads + 1;
  pass.queue.add(PrepareHeads{.stage = {},
                              .layer = layer,
                              .query_norm = weights.query_norm.data(),
                              .key_norm = weights.key_norm.data(),
                              .index_query_norm = weights.indexer.query_norm.data(),
                              .index_key_norm = weights.indexer.key_norm.data(),
                              .frequencies = pass.memory.frequencies,
                              .places = pass.places,
                              .axes = pass.shape.places,
                              .epsilon = pass.shape.epsilon,
                              .remembers = pass.decodes()},
                 {"attention heads",
                  {ceil_div(heads, PrepareHeads::kWarps), pass.rows},
                  PrepareHeads::kWarps * kLanes,
                  sizeof(float) * PrepareHeads::kWarps * PrepareHeads::kMaxHead});
  if (indexer.heads != 0 && !pass.decodes()) {
    remember(pass, layer.projected + layer.stride - indexer.head_size, indexer.head_size,
             layer.stride, layer.raw_keys);
  }
}

void choose_blocks(const Pass& pass, const AttentionLayer& layer, const Scratch& scratch) {
  constexpr int kPromptTiles = 8;  // for each warp, to be worth loading the queries
  const int stride = score_stride(layer.indexer, pass.positions);
  const int batch = static_cast<int>(scratch.score_count / stride);
  const int tiles = ceil_div(stride, ScoreBlocks::kWarps * kTileRows);
  const int blocks =
      pass.decodes() ? std::min(tiles, pass.card.multiprocessors) : ceil_div(tiles, kPromptTiles);
  for (int first = 0; first < pass.rows; first += batch) {
    const int rows = std::min(batch, pass.rows - first);
    const ScoreBlocks args = {{}, layer, first, scratch.scores, stride};
    pass.queue.add(args, {"indexer scores", {blocks, rows}, ScoreBlocks::kWarps * kLanes});
    pass.queue.add(SelectBlocks{args},
                   {"indexer selection",
                    {rows},
                    pass.decodes() ? SelectBlocks::kThreads : SelectBlocks::kThreads / 2,
                    SelectBlocks::kSharedBytes});
  }
}

void attend(const Pass& pass, const AttentionLayer& layer, const AttentionParts& parts,
            const Input& out) {
  const AttentionShape& shape = layer.shape;
  const int most_keys = layer.selects(pass.positions)
                            ? layer.indexer.budget + layer.indexer.block_size
                            : pass.positions;
  const Attend args = {{}, layer, parts, pass.decodes() ? Reuse::kNone : Reuse::kSome};
  const auto work = [&](size_t shared_bytes) {
    return Work{
        "attention",
        {std::min(parts.limit, ceil_div(most_keys, AttentionParts::kTileKeys)),
         shape.kv_heads * ceil_div(shape.query_heads / shape.kv_heads, kTileRows), pass.rows},
        Attend::kThreads,
        shared_bytes};
  };
  if (shape.head_size == 64) pass.queue.add(Attend64{args}, work(sizeof(Attend::Shared<64>)));
  if (shape.head_size == 128) pass.queue.add(Attend128{args}, work(sizeof(Attend::Shared<128>)));
  if (shape.head_size == 256) pass.queue.add(Attend256{args}, work(sizeof(Attend::Shared<256>)));

  const int threads = shape.head_size / 4 * (pass.decodes() ? MergeParts::kMaxTeams : 4);
  pass.queue.add(
      MergeParts{{}, layer, parts, out},
      {"attention merge", {shape.query_heads, pass.rows}, threads, sizeof(Floats4) * threads});
}

}  // namespace

size_t attention_scratch(const Load& load) { return measure<Scratch>(load); }

void attention(const Pass& pass, const AttentionWeights& weights) {
  const WeightStore& store = pass.store;
  Arena arena = pass.scratch();
  const Scratch scratch(arena, pass);
  const AttentionLayer layer = bind(scratch.layer, pass, weights);
  const DeviceMatrix out = store.describe(weights.out);

  multiply(pass,
           {"mixer projections",
            {store.describe(weights.query), store.describe(weights.key),
             store.describe(weights.value), store.describe(weights.indexer.query, Use::kPrecise),
             store.describe(weights.indexer.key, Use::kPrecise)},
            pass.values.x,
            pass.rows,
            scratch.projected,
            layer.stride});
  prepare_heads(pass, layer, weights);
  if (layer.selects(pass.positions - 1)) choose_blocks(pass, layer, scratch);
  attend(pass, layer, scratch.parts, only_for(scratch.merged, out));
  deposit_product(pass, "mixer output", out, scratch.merged);
}

}  // namespace lode::gpu
