// Attention's arithmetic for 16 queries, of which a lane has two: g and g + 8 of simt.cuh. A
// query's bytes depend neither on the other queries, nor on how warps share the keys and columns.
#pragma once

#include "gpu/kernels/head_parts.cuh"

namespace lode::gpu {

inline constexpr float kNothing = -__builtin_huge_valf();

/// A query of a run, for the block's KV head. The run's last stands in for those after it.
struct Query {
  int row, head, position;
  bool exists;

  LODE_DEVICE Query(const AttentionLayer& layer, const Run& run, int index) {
    const int group = layer.group();
    exists = index < run.count * group;
    index = lesser(index, run.count * group - 1);
    row = run.first_row + index / group;
    head = block().z * group + index % group;
    position = run.start + index / group;
  }

  LODE_DEVICE int number(const AttentionLayer& layer) const {
    return row * layer.shape.query_heads + head;
  }
};

template <int Size>
class Scorer {
 public:
  LODE_DEVICE Scorer(const AttentionLayer& layer, const Run& run, int first_query) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Query query(layer, run, first_query + tile_line() + 8 * r);
      const bool masks = layer.selects(query.position) && !layer.gathers(query.position);
      numbers_[r] = query.number(layer);
      keys_[r] = layer.keys_of(query.position);
      masks_[r] = masks ? query.row : -1;
    }
  }

  LODE_DEVICE void read_queries(const AttentionLayer& layer) {
#pragma unroll
    for (int i = 0; i < Size / 16; ++i) {
      const int r = i % 2;
      const int step = i / 2;
      const auto words =
          load<Words4>(element(layer.queries, numbers_[r], Size, 32 * step + 8 * tile_quad()));
#pragma unroll
      for (int j = 0; j < 4; ++j) queries_[2 * step + j / 2][j % 2 * 2 + r] = words[j];
    }
  }

  /// Scores 8 `Count` keys of a tile from `key` on, which are those from `first` on of the list.
  template <int Count, class Tile>
  LODE_DEVICE void score(const AttentionLayer& layer, Tile& tile, int key, int first,
                         Floats4 (&scores)[Count]) const {
    const uint32_t shown[2] = {shown_from(layer, 0, first), shown_from(layer, 1, first)};
    Floats4 dots[Count] = {};
#pragma unroll
    for (int i = 0; i < Size / 32; ++i) {
      Words4 keys[Count];
#pragma unroll
      for (int n = 0; n < Count; ++n) {
        keys[n] = load_tiles(tile.keys.at(key + 8 * n + lane() % 8, lane() / 8, 4 * i));
      }
#pragma unroll
      for (int j = 0; j < 2 * Count; ++j) {
        const int n = j % Count;
        const int half = j / Count;
        mma_f16(dots[n], queries_[2 * i + half], keys[n][2 * half], keys[n][2 * half + 1]);
      }
    }
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const auto factors = load<Floats2>(&tile.factors[key + 8 * n + 2 * tile_quad()]);
      const auto lifts = load<Floats2>(&tile.lifts[key + 8 * n + 2 * tile_quad()]);
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[n][i] = fmaf(dots[n][i], factors[i % 2], lifts[i % 2]);
    }
    if (!any_lane(~(shown[0] & shown[1]) << (32 - 8 * Count) != 0)) return;
#pragma unroll
    for (int i = 0; i < 4 * Count; ++i) {
      const uint32_t own = shown[i / 2 % 2] >> 2 * tile_quad();
      if ((own & 1U << (i / 4 * 8 + i % 2)) == 0) scores[i / 4][i % 4] = kNothing;
    }
  }

 private:
  /// A bit for each key that query `r` attends to, from `first` to the end of its step.
  LODE_DEVICE uint32_t shown_from(const AttentionLayer& layer, int r, int first) const {
    const int left = greater(keys_[r] - first, 0);
    const uint32_t earlier = left < 32 ? (1U << left) - 1 : ~0U;
    if (masks_[r] < 0) return earlier;
    return earlier &
           *element(layer.selections, masks_[r], layer.selection_words, first >> 5) >> (first & 31);
  }

  Words4 queries_[Size / 16];
  int numbers_[2];
  int keys_[2];
  int masks_[2];  // the row, if it has one
};

/// The running sums over `Columns` values of the head.
template <int Columns>
class Softmax {
 public:
  using Scores = Floats4[kStepKeys / 8];

  /// Takes in a step of a tile, from `key` on. A step that hides all its keys changes nothing.
  template <class Tile>
  LODE_DEVICE void add(const Scores& scores, Tile& tile, int key, int column) {
    follow_peaks(scores);
    Words4 weights[kStepKeys / 16];
#pragma unroll
    for (int n = 0; n < kStepKeys / 8; ++n) {
      const auto shrinks = load<Floats2>(&tile.shrinks[key + 8 * n + 2 * tile_quad()]);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float first = quick_exp2(scores[n][2 * r] - top_[r]);
        const float second = quick_exp2(scores[n][2 * r + 1] - top_[r]);
        total_[r] = fmaf(first, shrinks[0], fmaf(second, shrinks[1], total_[r]));
        weights[n / 2][n % 2 * 2 + r] = pack_f16(first, second);
      }
    }
#pragma unroll
    for (int i = 0; i < kStepKeys / 16; ++i) {
#pragma unroll
      for (int n = 0; n < Columns / 8; n += 2) {
        const Words4 values = load_transposed(
            tile.values.at(key + 16 * i + lane() % 16, column / 8 + lane() / 16, n));
        mma_f16(sums_[n], weights[i], values[0], values[1]);
        mma_f16(sums_[n + 1], weights[i], values[2], values[3]);
      }
    }
  }

  /// Of query `r`: top, and Σ 2^(z - top).
  LODE_DEVICE Floats2 totals(int r) const {
    return {{r == 0 ? top_[0] : top_[1], lane_sum<4>(r == 0 ? total_[0] : total_[1])}};
  }

  /// Stores Σ 2^(z - top) v of query `r`, times `factor`.
  LODE_DEVICE void store_to(float* columns, int r, float factor) const {
#pragma unroll
    for (int n = 0; n < Columns / 8; ++n) {
      store(columns + 8 * n + 2 * tile_quad(),
            Floats2{{(r == 0 ? sums_[n][0] : sums_[n][2]) * factor,
                     (r == 0 ? sums_[n][1] : sums_[n][3]) * factor}});
    }
  }

 private:
  /// A top moves only when a weight would pass 2 to this, so the sums are seldom scaled.
  static constexpr float kSlack = 8;
  static constexpr float kBelowAll = -1e30F;

  LODE_DEVICE void follow_peaks(const Scores& scores) {
    float peaks[2] = {kNothing, kNothing};
#pragma unroll
    for (int i = 0; i < kStepKeys / 2; ++i) {
      peaks[i % 4 / 2] = fmaxf(peaks[i % 4 / 2], scores[i / 4][i % 4]);
    }
    if (!any_lane(peaks[0] > top_[0] + kSlack || peaks[1] > top_[1] + kSlack)) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float peak = lane_max<4>(peaks[r]);
      const bool moves = peak > top_[r] + kSlack;
      const float fade = moves ? quick_exp2(top_[r] - peak) : 1;
      top_[r] = moves ? peak : top_[r];
      total_[r] *= fade;
#pragma unroll
      for (Floats4& sum : sums_) {
        sum[2 * r] *= fade;
        sum[2 * r + 1] *= fade;
      }
    }
  }

  Floats4 sums_[Columns / 8] = {};
  float top_[2] = {kBelowAll, kBelowAll};
  float total_[2] = {};
};

}  // namespace lode::gpu
