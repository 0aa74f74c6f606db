#include "gpu/kernels/attention.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "gpu/products.hpp"

namespace lode::gpu {
namespace {

/// A prompt's rows are scored in batches, since each has a score for every block before it.
constexpr size_t kMostScores = size_t{16} << 20;

/// In a prompt it is cheaper to share all keys than to gather a few, up to this many budgets.
constexpr int kSharedBudgets = 2;

int score_stride(const IndexerShape& indexer, int positions) {
  return round_up(positions / std::max(indexer.block_size, 1) + 1, 8);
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
    result = arena.take_either_input(load.rows, heads * size);
    if (load.decodes()) {
      parts.outputs = arena.take<float>(load.rows, heads, AttentionParts::kMost, size);
      parts.sums = arena.take<Floats2>(load.rows, heads, AttentionParts::kMost);
    }
    if (indexer.heads == 0) return;

    layer.index_queries = arena.take<uint16_t>(load.rows, indexer.heads, indexer.head_size);
    const int mask_words =
        round_up(kSharedBudgets * indexer.budget, AttentionParts::kTileKeys) / 32;
    layer.selection_words = std::max(indexer.budget / indexer.block_size, mask_words + 1);
    layer.selections = arena.take<uint32_t>(load.rows, layer.selection_words);
    const size_t row_scores = score_stride(indexer, load.context + 2 * kMaxWindow);
    score_count = std::min(load.rows * row_scores, std::max(kMostScores, row_scores));
    scores = arena.take<float>(score_count);
  }

  AttentionLayer layer{};
  AttentionParts parts{};
  float* projected = nullptr;
  Input result{};
  size_t score_count = 0;
  float* scores = nullptr;
};

AttentionLayer bind(AttentionLayer layer, const Pass& pass, const AttentionWeights& weights) {
  const KvPages& pages = pass.memory.kv;
  layer.gather_from = std::numeric_limits<int>::max() / 2;
  if (weights.indexer.query) {
    const IndexerShape& indexer = layer.indexer = pass.shape.indexer;
    layer.block_bits = std::countr_zero(static_cast<unsigned>(indexer.block_size));
    layer.gather_from =
        pass.decodes() ? indexer.budget + indexer.block_size - 1 : kSharedBudgets * indexer.budget;
  }
  layer.type = pages.type();
  layer.rows = pass.values.rows;
  layer.pages = pass.memory.pages;
  layer.slot_pages = pass.memory.slot_pages;
  layer.layout = pages.layout();
  layer.cells = pages.cells(weights.index);
  layer.block_keys = pages.block_keys(weights.index);
  layer.raw_keys = pass.memory.raw_keys[weights.index];
  return layer;
}

/// Null where each span is a row, as it is after Ops::follow, which leaves the table behind.
const SpanEntry* spans_of(const Pass& pass) {
  return pass.decodes() && pass.rows == pass.spans ? nullptr : pass.span_table;
}

/// The most rows that a span can have.
int longest_span(const Pass& pass) {
  return std::min(pass.rows - pass.spans + 1, pass.decodes() ? kMaxWindow : pass.rows);
}

void prepare_heads(const Pass& pass, const AttentionLayer& layer, const AttentionWeights& weights) {
  const IndexerShape& indexer = layer.indexer;
  const int first = weights.query ? 0 : layer.shape.query_heads;
  const int heads = layer.shape.query_heads + 2 * layer.shape.kv_heads + indexer.heads + 1;
  pass.queue.add(PrepareHeads{.stage = {},
                              .layer = layer,
                              .first_head = first,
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
                  {ceil_div(heads - first, PrepareHeads::kWarps), pass.rows},
                  PrepareHeads::kWarps * kLanes,
                  sizeof(PrepareHeads::Shared)});
  if (indexer.heads != 0 && !pass.decodes()) {
    remember(pass, layer.projected + layer.stride - indexer.head_size, indexer.head_size,
             layer.stride, layer.raw_keys);
  }
}

void choose_blocks(const Pass& pass, const AttentionLayer& layer, const Scratch& scratch) {
  constexpr int kMostTiles =
      4;  // for each block of a prompt: enough to be worth loading the queries
  const int stride = score_stride(layer.indexer, pass.positions);
  const int batch = static_cast<int>(scratch.score_count / stride);
  const int tiles = ceil_div(stride, ScoreBlocks::kBlocks);
  const int teams = std::max(pass.spans, pass.rows / ScoreBlocks::kRows);
  const int blocks = std::clamp(ceil_div(2 * pass.card.multiprocessors, teams),
                                pass.decodes() ? 1 : ceil_div(tiles, kMostTiles), tiles);
  for (int first = 0; first < pass.rows; first += batch) {
    const int rows = std::min(batch, pass.rows - first);
    const int span_rows = std::min(rows, longest_span(pass));
    const ScoreBlocks args = {{},           layer,          spans_of(pass), first,
                              first + rows, scratch.scores, stride};
    pass.queue.add(args, {"indexer scores",
                          {blocks, ceil_div(span_rows, ScoreBlocks::kRows), pass.spans},
                          ScoreBlocks::kWarps * kLanes,
                          ScoreBlocks::pitch(layer.indexer.heads) *
                              std::min<size_t>(span_rows, ScoreBlocks::kRows)});
    pass.queue.add(SelectBlocks{args},
                   {"indexer selection",
                    {rows},
                    SelectBlocks::kThreads,
                    sizeof(SelectBlocks::Shared) + sizeof(int) * layer.slot_pages + stride / 8});
  }
}

/// Queues the one of a kernel's three forms that has the model's head size.
template <class Small, class Medium, class Large, class Arguments>
void queue_for_head(const Pass& pass, const Arguments& args, std::string_view stage, Extent grid) {
  const auto offer = [&]<class Kernel, int Size> {
    if (args.layer.shape.head_size != Size) return;
    pass.queue.add(Kernel{args}, {stage, grid, Arguments::kWarps * kLanes,
                                  sizeof(typename Arguments::template Shared<Size>)});
  };
  offer.template operator()<Small, 64>();
  offer.template operator()<Medium, 128>();
  offer.template operator()<Large, 256>();
}

/// A block for each 16 queries, `repeats` times.
Extent narrow_grid(const Pass& pass, const Attend& args, int repeats = 1) {
  const bool by_span = args.spans != nullptr;
  const int tiles = ceil_div((by_span ? longest_span(pass) : 1) * args.layer.group(), kTileRows);
  return {tiles * repeats, by_span ? pass.spans : pass.rows, args.layer.shape.kv_heads};
}

void attend_narrow(const Pass& pass, const Attend& args, std::string_view stage) {
  queue_for_head<AttendNarrow64, AttendNarrow128, AttendNarrow256>(pass, AttendNarrow{args}, stage,
                                                                   narrow_grid(pass, args));
}

void attend_in_parts(const Pass& pass, const AttentionLayer& layer, const AttentionParts& parts,
                     const Input& out) {
  const bool selects = layer.selects(pass.positions);
  const Attend args = {{}, layer, selects ? nullptr : spans_of(pass), out};
  const int count = AttentionParts::count(selects ? layer.gather_from : pass.positions);
  queue_for_head<AttendParts64, AttendParts128, AttendParts256>(
      pass, AttendParts{{args}, parts, count}, "attention", narrow_grid(pass, args, count));
  const int threads = layer.shape.head_size / 4 * MergeParts::kTeams;
  pass.queue.add(MergeParts{{}, layer, parts, out}, {"attention merge",
                                                     {layer.shape.query_heads, pass.rows},
                                                     threads,
                                                     sizeof(Floats4) * threads});
}

/// Copies the cells that lie in RAM to the card, unless the rows read fewer than that would move.
AttentionLayer with_cells_at_hand(const Pass& pass, AttentionLayer layer, int index) {
  const KvPages& pages = pass.memory.kv;
  const int64_t reads = int64_t{pass.rows} * layer.keys_of(pass.positions - 1);
  const int64_t far_cells = std::min(pages.used_far_pages() * kPageSize, pass.positions);
  if (!pages.is_split(index) || far_cells == 0 || reads < far_cells) return layer;

  constexpr int kBlockBytes = FetchCells::kThreads * FetchCells::kAtOnce * kChunk;
  const PageMap copies = pages.fetched_cells(index);
  pass.queue.add(
      FetchCells{{}, layer, pass.span_table, copies},
      {"KV from RAM",
       {ceil_div(layer.layout.bytes, kBlockBytes), ceil_div(pass.positions, kPageSize), pass.spans},
       FetchCells::kThreads});
  layer.cells = copies;
  return layer;
}

void attend_prompt(const Pass& pass, const AttentionLayer& layer, const Input& out) {
  // Wide blocks are about four times as fast, once there are enough to fill the card.
  constexpr int kWideGain = 4;
  const int kv_heads = layer.shape.kv_heads;
  const Attend shared = {{}, layer, pass.span_table, out};
  const int blocks = ceil_div(longest_span(pass) * layer.group(), AttendWide::kQueries);
  if (blocks * kv_heads * kWideGain >= pass.card.multiprocessors) {
    queue_for_head<AttendWide64, AttendWide128, AttendWide256>(
        pass, AttendWide{shared}, "attention", {blocks, pass.spans, kv_heads});
  } else {
    attend_narrow(pass, shared, "attention");
  }
  if (layer.gathers(pass.positions - 1)) {
    attend_narrow(pass, {{}, layer, nullptr, out}, "sparse attention");
  }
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
            scratch.projected + (weights.query ? 0 : layer.query_width()),
            layer.stride});
  prepare_heads(pass, layer, weights);
  if (!weights.query) return;
  if (layer.selects(pass.positions - 1)) choose_blocks(pass, layer, scratch);
  if (pass.decodes()) {
    attend_in_parts(pass, layer, scratch.parts, only_for(scratch.result, out));
  } else {
    attend_prompt(pass, with_cells_at_hand(pass, layer, weights.index),
                  only_for(scratch.result, out));
  }
  deposit_product(pass, "mixer output", out, scratch.result);
}

}  // namespace lode::gpu
