#include "gpu/kernels/kv_loader.cuh"
#include "gpu/kernels/softmax.cuh"

namespace lode::gpu {
namespace {

constexpr int kTileKeys = AttentionParts::kTileKeys;

/// A warp writes out the results of `Count` queries, from `first` on.
template <int Size, int Count>
LODE_DEVICE void write_results(const Attend& args, const Run& run, int first,
                               const HeadResult<Size>* results) {
  constexpr int kTogether = PrepareHeads::kMaxHead / Size;
  constexpr int kRounds = Count / kTogether;
  const int own = lane() * kLaneValues / Size;
  HeadWriter writers[kRounds];
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const Query query(args.layer, run, first + i * kTogether + own);
    writers[i] = HeadWriter(args.layer, Size, query.exists ? query.row : -1, query.head);
  }
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    LaneValues values;
    HeadWriter::read(values, results[i * kTogether + own], Size);
    writers[i].write(args.layer, Size, values, args.out);
  }
}

/// The block's rows. Of a span, those that gather are left out.
LODE_DEVICE Run own_run(const Attend& args) {
  Run run = Run::of(args.layer, args.spans, block().y);
  if (args.spans != nullptr) run.count = lesser(run.count, args.layer.gather_from - run.start);
  return run;
}

LODE_DEVICE KeyList keys_up_to(const AttentionLayer& layer, const Run& run, int last_query,
                               bool may_gather = true) {
  const Query last(layer, run, last_query);
  return {layer, run.slot, last.row, last.position, may_gather && layer.gathers(last.position)};
}

template <int Size>
LODE_DEVICE void attend_wide(const AttendWide& args) {
  constexpr int kAtOnce = 4;
  auto& shared = shared_as<AttendWide::Shared<Size>>();
  auto& tiles = shared.tiles;
  const AttentionLayer& layer = args.layer;
  const Run run = own_run(args);
  // The last queries have the most keys, and go first.
  const int block_query = (blocks().x - 1 - block().x) * AttendWide::kQueries;
  if (block_query >= run.count * layer.group()) return sit_out(args.stage);
  const int first_query = block_query + warp() * kTileRows;
  const KeyList list =
      keys_up_to(layer, run, block_query + AttendWide::kQueries - 1, /*may_gather=*/false);
  Scorer<Size> scorer(layer, run, first_query);
  Softmax<Size> softmax;
  await_inputs(args.stage);
  scorer.read_queries(layer);

  with_type(layer, [&](KvType type) {
    KvLoader<Size, 1, kStepKeys> loader(type, Reuse::kSome);
    // It runs past the last step, since a branch would keep it from overlapping with the products.
    const auto fetch = [&](int first) {
      auto& tile = tiles[first / kStepKeys & 1];
      loader.copy_keys(layer, tile);
      loader.copy_values(tile);
      loader.aim(layer, list, first + kStepKeys);
    };
    loader.aim(layer, list, 0);
    fetch(0);
#pragma unroll 1
    for (int first = 0; first < list.size(); first += kStepKeys) {
      auto& tile = tiles[first / kStepKeys & 1];
      await_all_copies();
      loader.settle_keys(tile);
      loader.settle_values(tile);
      sync_block();
      fetch(first + kStepKeys);
      Floats4 scores[kStepKeys / 8];
      scorer.score(layer, tile, 0, first, scores);
      softmax.add(scores, tile, 0, 0);
    }
  });
  await_all_copies();
  sync_block();

  auto* results = shared.results + 8 * warp();
#pragma unroll 1
  for (int i = 0; i < kTileRows; i += kAtOnce) {
    if (i % 8 == 0) {
      const float factor = quick_reciprocal(softmax.totals(i / 8)[1]);
      sync_warp();
      softmax.store_to(results[tile_line()], i / 8, factor);
      sync_warp();
    }
    write_results<Size, kAtOnce>(args, run, first_query + i, results + i % 8);
  }
}

/// The columns of the head that a warp of a narrow block has.
template <int Size>
constexpr int kColumns = Size / AttendNarrow::kWarps;

/// Goes through the tiles of keys at `start` and every `Stride` keys from there. A warp scores a
/// quarter of each tile's keys, and then weighs all of its values for a quarter of the head. The
/// next keys arrive during the one, and the values during the other.
template <int Size, int Stride>
LODE_DEVICE Softmax<kColumns<Size>> go_through(const Attend& args, const Run& run, int first_query,
                                               const KeyList& list, int start, KvType type,
                                               Reuse reuse) {
  constexpr int kWarpKeys = kTileKeys / AttendNarrow::kWarps;
  auto& shared = shared_as<AttendNarrow::Shared<Size>>();
  const AttentionLayer& layer = args.layer;
  Scorer<Size> scorer(layer, run, first_query);
  Softmax<kColumns<Size>> softmax;
  KvLoader<Size, kWarpKeys / 4, kTileKeys> loader(type, reuse);

  // A prompt's cells may have just been fetched.
  const bool is_settled =
      reuse == Reuse::kNone && !layer.gathers(run.start) && start + kTileKeys <= run.settled;
  if (!is_settled) await_inputs(args.stage);
  loader.aim(layer, list, start);
  if (!is_settled) scorer.read_queries(layer);
  loader.copy_keys(layer, shared.tile);
  commit_copies();
  loader.copy_values(shared.tile);
  commit_copies();
  if (is_settled) {
    await_inputs(args.stage);
    scorer.read_queries(layer);
  }

#pragma unroll 1
  for (int first = start;; first += Stride) {
    const bool more = first + Stride < list.size();
    if (more) loader.aim(layer, list, first + Stride);
    await_copies<1>();
    loader.settle_keys(shared.tile);
    sync_warp();
    Floats4 own[kWarpKeys / 8];
    scorer.score(layer, shared.tile, warp() * kWarpKeys, first + warp() * kWarpKeys, own);
#pragma unroll
    for (int n = 0; n < kWarpKeys / 8; ++n)
      shared.scores[warp() * kWarpKeys / 8 + n][lane()] = own[n];
    sync_warp();
    if (more) loader.copy_keys(layer, shared.tile);
    commit_copies();

    await_copies<1>();
    loader.settle_values(shared.tile);
    sync_block();
#pragma unroll
    for (int key = 0; key < kTileKeys; key += kStepKeys) {
      Floats4 scores[kStepKeys / 8];
#pragma unroll
      for (int n = 0; n < kStepKeys / 8; ++n) scores[n] = shared.scores[key / 8 + n][lane()];
      softmax.add(scores, shared.tile, key, warp() * kColumns<Size>);
    }
    if (!more) return softmax;
    sync_block();
    loader.copy_values(shared.tile);
    commit_copies();
  }
}

template <int Size>
LODE_DEVICE void attend_narrow(const AttendNarrow& args) {
  constexpr int kOwn = kTileRows / AttendNarrow::kWarps;
  const AttentionLayer& layer = args.layer;
  const Run run = own_run(args);
  const int first_query = block().x * kTileRows;
  if (first_query >= run.count * layer.group()) return sit_out(args.stage);
  if (args.spans == nullptr && !layer.gathers(run.start)) return sit_out(args.stage);
  const KeyList list = keys_up_to(layer, run, first_query + kTileRows - 1);
  const auto softmax = with_type(layer, [&](KvType type) {
    return go_through<Size, kTileKeys>(args, run, first_query, list, 0, type, Reuse::kSome);
  });

  auto* results = shared_as<AttendNarrow::Shared<Size>>().results;  // where the keys were
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    softmax.store_to(&results[tile_line() + 8 * r][warp() * kColumns<Size>], r,
                     quick_reciprocal(softmax.totals(r)[1]));
  }
  sync_block();
  write_results<Size, kOwn>(args, run, first_query + warp() * kOwn, results + warp() * kOwn);
}

template <int Size>
LODE_DEVICE void attend_part(const AttendParts& args) {
  const AttentionLayer& layer = args.layer;
  const Run run = own_run(args);
  const int first_query = block().x / args.part_blocks * kTileRows;
  const int part = block().x % args.part_blocks;
  if (first_query >= run.count * layer.group()) return;
  const KeyList list = keys_up_to(layer, run, first_query + kTileRows - 1);
  if (part * kTileKeys >= list.size()) return;
  int entries[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const Query query(layer, run, first_query + tile_line() + 8 * r);
    entries[r] = query.exists ? query.number(layer) * AttentionParts::kMost + part : -1;
  }
  const auto softmax = with_type(layer, [&](KvType type) {
    return go_through<Size, AttentionParts::kMost * kTileKeys>(
        args, run, first_query, list, part * kTileKeys, type, Reuse::kNone);
  });

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const Floats2 totals = softmax.totals(r);
    if (entries[r] < 0) continue;
    if (warp() == 0 && tile_quad() == 0) args.parts.sums[entries[r]] = totals;
    softmax.store_to(element(args.parts.outputs, entries[r], Size, warp() * kColumns<Size>), r, 1);
  }
}

}  // namespace

LODE_KERNEL(AttendWide64, AttendWide::kWarps* kLanes, 2) { attend_wide<64>(args); }
LODE_KERNEL(AttendWide128, AttendWide::kWarps* kLanes, 1) { attend_wide<128>(args); }
LODE_KERNEL(AttendWide256, AttendWide::kWarps* kLanes, 1) { attend_wide<256>(args); }

LODE_KERNEL(AttendNarrow64, AttendNarrow::kWarps* kLanes, 3) { attend_narrow<64>(args); }
LODE_KERNEL(AttendNarrow128, AttendNarrow::kWarps* kLanes, 3) { attend_narrow<128>(args); }
LODE_KERNEL(AttendNarrow256, AttendNarrow::kWarps* kLanes, 3) { attend_narrow<256>(args); }

LODE_KERNEL(AttendParts64, AttendParts::kWarps* kLanes, 3) { attend_part<64>(args); }
LODE_KERNEL(AttendParts128, AttendParts::kWarps* kLanes, 3) { attend_part<128>(args); }
LODE_KERNEL(AttendParts256, AttendParts::kWarps* kLanes, 3) { attend_part<256>(args); }

LODE_KERNEL(MergeParts, 512, 2) {
  constexpr int kOwn = AttentionParts::kMost / kLanes;
  constexpr int kTeams = MergeParts::kTeams;
  constexpr int kAtOnce = 5;
  static_assert(kOwn == 3);
  const AttentionLayer& layer = args.layer;
  const int size = layer.shape.head_size;
  const int row = block().y;
  const int parts = AttentionParts::count(layer.keys_of(fresh(layer.rows + row).position));
  const int first = (row * blocks().x + block().x) * AttentionParts::kMost;
  const int team = 4 * thread() / size;
  const Floats2* all_sums = pinned(args.parts.sums + first);
  const float* outputs = pinned(element(args.parts.outputs, first, size, 4 * thread() % size));
  await_inputs(args.stage);

  const HeadWriter writer(layer, size, thread() * kLaneValues < size ? row : -1, block().x);
  Floats2 sums[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    sums[i] = i * kLanes + lane() < parts ? all_sums[i * kLanes + lane()] : Floats2{{kNothing, 0}};
  }

  float top = kNothing;
  Floats4 out = {};
#pragma unroll 1
  for (int base = 0; base < parts; base += kAtOnce * kTeams) {
    Floats4 values[kAtOnce];
    float tops[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int part = base + i * kTeams + team;
      values[i] = part < parts ? load<Floats4>(outputs + part * size) : Floats4{};
      tops[i] = part < parts ? all_sums[part][0] : kNothing;
    }
    // Found here, so that one wait covers the loads of both kinds.
    top = key_value(warp_max(order_key(fmaxf(sums[0][0], fmaxf(sums[1][0], sums[2][0])))));
#pragma unroll
    for (int i = 0; i < 4 * kAtOnce; ++i) {
      out[i % 4] = fmaf(values[i / 4][i % 4], quick_exp2(tops[i / 4] - top), out[i % 4]);
    }
  }
  auto* outs = reinterpret_cast<float*>(shared_bytes());
  store(outs + 4 * thread(), out);
  float total = 0;
#pragma unroll
  for (const Floats2& sum : sums) total = fmaf(sum[1], quick_exp2(sum[0] - top), total);
  const float factor = quick_reciprocal(lane_sum(total));
  sync_block();

  if (warp() != 0) return;
  LaneValues values = {};
#pragma unroll
  for (int i = 0; i < kTeams; ++i) {
    LaneValues part;
    HeadWriter::read(part, outs + i * size, size);
#pragma unroll
    for (int j = 0; j < kLaneValues; ++j) values[j] += part[j];
  }
#pragma unroll
  for (float& value : values) value *= factor;
  writer.write(layer, size, values, args.out);
}

LODE_KERNEL(FetchCells, FetchCells::kThreads, 4) {
  const AttentionLayer& layer = args.layer;
  const Run run = Run::of(layer, args.spans, block().z);
  const int position = block().y * kPageSize;
  await_inputs(args.stage);
  if (position >= run.start + run.count) return;
  const int page = layer.page(run.slot, position);
  if (page < layer.cells.split) return;

  const auto* from = reinterpret_cast<const Words4*>(layer.cells.at(page));
  auto* to = reinterpret_cast<Words4*>(args.to.at(page));
  const int first = block().x * FetchCells::kAtOnce * threads() + thread();
  const int last = layer.layout.bytes / kChunk - 1;
  Words4 chunks[FetchCells::kAtOnce];
#pragma unroll
  for (int i = 0; i < FetchCells::kAtOnce; ++i) {
    if (first + i * threads() <= last) chunks[i] = load_from_host(from + first + i * threads());
  }
#pragma unroll
  for (int i = 0; i < FetchCells::kAtOnce; ++i) {
    if (first + i * threads() <= last) to[first + i * threads()] = chunks[i];
  }
}

}  // namespace lode::gpu
