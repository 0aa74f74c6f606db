#include "gpu/kernels/attention.hpp"
#include "gpu/kernels/basics.cuh"

namespace lode::gpu {
namespace {

constexpr int kTileKeys = AttentionParts::kTileKeys;
constexpr int kAttendWarps = Attend::kThreads / kLanes;
constexpr int kWarpKeys = kTileKeys / kAttendWarps;
constexpr float kNothing = -__builtin_huge_valf();

/// The key that column g of a tile stands for. Two neighbouring columns read 128 bytes together,
/// and lie four keys apart to reach different banks. A lane's two scores thereby are those of t and
/// t + 4.
LODE_DEVICE int spread_line() { return (tile_line() >> 1) + 4 * (tile_line() & 1); }

/// The running softmax of 16 query heads. A warp scores a quarter of each tile's keys, and then
/// weighs all of the tile's values for a quarter of the head.
template <int Size>
class Softmax {
 public:
  using Shared = Attend::Shared<Size>;

  /// `queries` are those of this lane's two heads.
  LODE_DEVICE explicit Softmax(const uint16_t* const (&queries)[2]) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      query_[i % 2][i / 2] = load<Words4>(queries[i % 2] + i / 2 * kGroup + 8 * tile_quad());
    }
  }

  /// Lane i has the exponent of the warp's value i, or kNothing past the last.
  LODE_DEVICE void score(Shared& shared, float exponent) const {
    const float scale = 1.44269504F * quick_inverse_root(Size);
    const int first = warp() * kWarpKeys;
    Floats4 sums[2][2] = {};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const auto key =
            load<Words4>(&shared.keys[first + 8 * n + spread_line()][i * kGroup + 8 * tile_quad()]);
#pragma unroll
        for (int j = 0; j < 4; j += 2) {
          mma_f16(sums[n][j / 2],
                  {{query_[0][i][j], query_[1][i][j], query_[0][i][j + 1], query_[1][i][j + 1]}},
                  key[j], key[j + 1]);
        }
      }
    }
    // A value's exponent goes into its score, which keeps the weights within binary16 too.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = 4 * i + tile_quad();
      const float lift = shuffle(exponent, key);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int at = 2 * r + i % 2;
        shared.scores[tile_line() + 8 * r][first + key] =
            fmaf(sums[i / 2][0][at] + sums[i / 2][1][at], scale, lift);
      }
    }
    if (lane() < kWarpKeys) shared.shrink[first + lane()] = quick_exp2(-fmaxf(exponent, 0));
  }

  LODE_DEVICE void weigh(const Shared& shared) {
    uint32_t weights[2][kTileKeys / 8];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Floats2 scores[kTileKeys / 8];
      float top = top_[r];
#pragma unroll
      for (int i = 0; i < kTileKeys / 8; ++i) {
        scores[i] = load<Floats2>(&shared.scores[tile_line() + 8 * r][8 * i + 2 * tile_quad()]);
        top = fmaxf(top, fmaxf(scores[i][0], scores[i][1]));
      }
      top = lane_max<4>(top);
      const float fade = quick_exp2(top_[r] - top);
      top_[r] = top;
      total_[r] *= fade;
#pragma unroll
      for (Floats4& out : out_) {
        out[2 * r] *= fade;
        out[2 * r + 1] *= fade;
      }
#pragma unroll
      for (int i = 0; i < kTileKeys / 8; ++i) {
        const auto shrink = load<Floats2>(&shared.shrink[8 * i + 2 * tile_quad()]);
        const float first = quick_exp2(scores[i][0] - top);
        const float second = quick_exp2(scores[i][1] - top);
        total_[r] = fmaf(first, shrink[0], fmaf(second, shrink[1], total_[r]));
        weights[r][i] = pack_f16(first, second);
      }
    }
#pragma unroll
    for (int i = 0; i < kTileKeys / 8; i += 2) {
      const Words4 a = {{weights[0][i], weights[1][i], weights[0][i + 1], weights[1][i + 1]}};
#pragma unroll
      for (int n = 0; n < kOutTiles; n += 2) {
        const Words4 b = load_transposed(
            &shared.values[8 * i + lane() % 16][first_column() + 8 * (n + lane() / 16)]);
        mma_f16(out_[n], a, b[0], b[1]);
        mma_f16(out_[n + 1], a, b[2], b[3]);
      }
    }
  }

  /// Stores this lane's head `r` as entry `entry` of the parts, unless that is negative.
  LODE_DEVICE void store_to(const AttentionParts& parts, int r, int entry) const {
    const float total = lane_sum<4>(total_[r]);
    if (entry < 0) return;
    if (warp() == 0 && tile_quad() == 0) parts.sums[entry] = {{top_[r], total}};
#pragma unroll
    for (int n = 0; n < kOutTiles; ++n) {
      store(element(parts.outputs, entry, Size, first_column() + 8 * n + 2 * tile_quad()),
            Floats2{{out_[n][2 * r], out_[n][2 * r + 1]}});
    }
  }

 private:
  static constexpr int kSteps = Size / kGroup;
  static constexpr int kOutTiles = Size / kAttendWarps / 8;

  LODE_DEVICE static int first_column() { return warp() * (Size / kAttendWarps); }

  Words4 query_[2][kSteps];
  Floats4 out_[kOutTiles] = {};
  float top_[2] = {kNothing, kNothing};
  float total_[2] = {};
};

/// A warp starts to copy its keys' entries of a cache. Lane i names the i-th.
template <int Size>
LODE_DEVICE void copy_entries(uint16_t (*to)[Attend::Shared<Size>::kPitch], const uint16_t* cache,
                              int entry, Reuse reuse) {
  constexpr int kRowLanes = Size / 8;
#pragma unroll
  for (int first = 0; first < kWarpKeys; first += kLanes / kRowLanes) {
    const int key = first + lane() / kRowLanes;
    const int column = lane() % kRowLanes * 8;
    copy_async(&to[warp() * kWarpKeys + key][column],
               element(cache, shuffle(entry, key), Size, column), reuse);
  }
}

template <int Size>
LODE_DEVICE void attend(const Attend& args) {
  auto& shared = shared_as<Attend::Shared<Size>>();
  const AttentionLayer& layer = args.layer;
  const int index = block().z;
  const Row row = fresh(layer.rows + index);
  const int keys = layer.attended(row.position);
  const int each = args.parts.keys_each(keys);
  const int start = block().x * each;
  const int end = lesser(start + each, keys);
  if (start >= end) return;
  const int group = layer.shape.query_heads / layer.shape.kv_heads;
  const int head_tiles = ceil_div(group, kTileRows);
  const int kv_head = block().y / head_tiles;
  const int member = block().y % head_tiles * kTileRows + tile_line();
  const auto head = [&](int r) {
    return index * layer.shape.query_heads + kv_head * group + lesser(member + 8 * r, group - 1);
  };
  const auto own_key = [&](int first) { return first + warp() * kWarpKeys + lane() % kWarpKeys; };
  const int budget_blocks = layer.selects(row.position) ? layer.budget_blocks() : 0;
  const int block_bits = count_bits(layer.indexer.block_size - 1);
  const auto entry_of = [&](int first) {
    const int key = lesser(own_key(first), end - 1);
    const int cell = key < budget_blocks * layer.indexer.block_size
                         ? *element(layer.chosen, index, budget_blocks, key >> block_bits) +
                               (key & (layer.indexer.block_size - 1))
                         : layer.cell(row.slot, row.position + 1 - keys + key);
    return static_cast<int>(layer.entry(cell, kv_head));
  };

  const uint16_t* queries[2] = {pinned(element(layer.queries, head(0), Size)),
                                pinned(element(layer.queries, head(1), Size))};
  await_inputs(args.stage);

  int entry = entry_of(start);
  Softmax<Size> softmax(queries);
  copy_entries<Size>(shared.keys, layer.keys, entry, args.reuse);
  commit_copies();
  for (int first = start; first < end; first += kTileKeys) {
    copy_entries<Size>(shared.values, layer.values, entry, args.reuse);
    commit_copies();
    const float exponent = own_key(first) < end ? layer.value_exponents[entry] : kNothing;
    const bool more = first + kTileKeys < end;
    if (more) entry = entry_of(first + kTileKeys);
    await_copies<1>();
    sync_warp();
    softmax.score(shared, exponent);
    sync_warp();
    if (more) copy_entries<Size>(shared.keys, layer.keys, entry, args.reuse);
    commit_copies();
    await_copies<1>();
    sync_block();
    softmax.weigh(shared);
    if (more) sync_block();
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    softmax.store_to(args.parts, r,
                     member + 8 * r < group ? head(r) * args.parts.limit + block().x : -1);
  }
}

}  // namespace

LODE_KERNEL(Attend64, Attend::kThreads, 3) { attend<64>(args); }
LODE_KERNEL(Attend128, Attend::kThreads, 3) { attend<128>(args); }
LODE_KERNEL(Attend256, Attend::kThreads, 3) { attend<256>(args); }

LODE_KERNEL(MergeParts, 512, 2) {
  constexpr int kOwn = AttentionParts::kMost / kLanes;
  constexpr int kAtOnce = 5;
  static_assert(kOwn == 3);
  const AttentionLayer& layer = args.layer;
  const int size = layer.shape.head_size;
  const int index = block().y;
  const int keys = layer.attended(fresh(layer.rows + index).position);
  const int parts = ceil_div(keys, args.parts.keys_each(keys));
  const int first = (index * blocks().x + block().x) * args.parts.limit;
  const int team = 4 * thread() / size;
  const int teams = 4 * threads() / size;
  const Floats2* all_sums = pinned(args.parts.sums + first);
  const float* outputs = pinned(element(args.parts.outputs, first, size, 4 * thread() % size));
  const float* gates =
      pinned(element(layer.projected, index, layer.stride, (2 * block().x + 1) * size));
  await_inputs(args.stage);

  const float gate = layer.shape.gated && thread() < size ? gates[thread()] : 0;
  Floats2 sums[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    sums[i] = i * kLanes + lane() < parts ? all_sums[i * kLanes + lane()] : Floats2{{kNothing, 0}};
  }

  float top = kNothing;
  Floats4 out = {};
#pragma unroll 1
  for (int base = 0; base < parts; base += kAtOnce * teams) {
    Floats4 values[kAtOnce];
    float tops[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int part = base + i * teams + team;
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
  total = lane_sum(total);
  sync_block();

  if (thread() >= size) return;
  const float sum = sum_parts<MergeParts::kMaxTeams>(outs + thread(), size, teams);
  store_input(args.out, index, block().x * size + thread(),
              sum * quick_reciprocal(total) * (layer.shape.gated ? sigmoid(gate) : 1));
}

}  // namespace lode::gpu
