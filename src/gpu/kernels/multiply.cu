#include "gpu/kernels/multiply.hpp"

#include "gpu/kernels/folded_patch.cuh"
#include "gpu/kernels/fragments.cuh"
#include "gpu/kernels/staging.cuh"

namespace lode::gpu {
namespace {

constexpr int kStripTiles = Multiply::kStripTiles;
constexpr int kInputTiles = Multiply::kInputs / kTileInputs;
constexpr int kSumsPitch = Multiply::kSumsPitch;
constexpr int kStripSums = Multiply::kInputs * kSumsPitch;
using Rows = Multiply::Rows;
using StripSums = Floats4[kStripTiles][kInputTiles];

/// What a warp multiplies.
struct Strip {
  const Multiply::Target& target;
  const uint8_t* data;  // of its first tile
  int tiles;            // which may be none
  int count;            // of the rows of input
  int start, end;       // groups
};

/// The scales of a pair of groups. The lanes of a quad need the same, and decode a quarter each.
template <class Patch>
class PairScales {
 public:
  PairScales() = default;
  LODE_DEVICE PairScales(const uint8_t* patch, int pair) {
    const unsigned group = 2 * pair + tile_quad() / 2;
#pragma unroll
    for (int run = 0; run < Patch::kRuns; ++run) {
      scales_[run] = Patch::scale(patch, lane() % 2, group, run);
      if constexpr (Patch::kHasOffset) offsets_[run] = Patch::offset(patch, lane() % 2, group, run);
    }
  }

  LODE_DEVICE auto of(int group) const {
    typename IntegerProduct<Patch>::Scales both;
#pragma unroll
    for (int i = 0; i < 2 * Patch::kRuns; ++i) {
      both.scales[i % 2][i / 2] = shuffle_quad(scales_[i / 2], 2 * group + i % 2);
      if constexpr (Patch::kHasOffset)
        both.offsets[i % 2][i / 2] = shuffle_quad(offsets_[i / 2], 2 * group + i % 2);
    }
    return both;
  }

 private:
  float scales_[Patch::kRuns], offsets_[Patch::kRuns];
};

/// The product of a strip. It passes the block's barriers with warps that have other types.
template <class Patch>
class StripProduct {
 public:
  LODE_DEVICE StripProduct(const Multiply& args, const Strip& strip, int own)
      : args_(args),
        strip_(strip),
        buffer_(args.buffers_at + own * args.buffer_bytes),
        other_(strip.target.doubled ? buffer_ + kStripTiles * kFillBytes : buffer_) {}

  /// Leaves the sums in rows of kSumsPitch from `out`, which may overlap what the block
  /// was reading. Sums that outlived this call would crowd the registers of every type alike.
  LODE_DEVICE void run(float* out) {
    StripSums sums = {};
    fill(buffer_, strip_.start);
    meet_block();
    fetch(strip_.start);
#pragma unroll 1
    for (int group = strip_.start; group < strip_.end; group += kStepGroups) {
      await_all_copies();
      meet_block();
      fetch(group + kStepGroups);
      if (strip_.tiles <= 0) continue;
      const int in_fill = group & (kFillGroups - 1);
      if (other_ != buffer_ && in_fill == 0) fill(other_, group + kFillGroups);
      add_step(sums, input_at(group), in_fill, lesser(kStepGroups, strip_.end - group));
      if (in_fill + kStepGroups < kFillGroups) continue;
      sync_warp();
      if (other_ == buffer_) fill(buffer_, group + kStepGroups);
      const int used = buffer_;
      buffer_ = other_;
      other_ = used;
    }

    await_all_copies();
    meet_block();
    out += 2 * tile_quad() * kSumsPitch + tile_line();
#pragma unroll
    for (int i = 0; i < 2 * kInputTiles; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kStripTiles; ++j)
        out[(i / 2 * kTileInputs + i % 2) * kSumsPitch + 8 * j] =
            sums[j / 2][i / 2][j % 2 * 2 + i % 2] * Patch::kUnit;
    }
  }

 private:
  using Own = Product<Patch>;
  using Group = typename Own::Group;
  static constexpr int kStepGroups = Multiply::step_groups(Patch::kTakesCodes);
  static constexpr int kStepBytes = Multiply::step_bytes(Patch::kTakesCodes);
  static constexpr int kPitch = pitch_for(kStepBytes);
  static constexpr int kFillGroups = Patch::kGroups > kStepGroups ? Patch::kGroups : kStepGroups;
  static constexpr int kFillBytes = kFillGroups / Patch::kGroups * Patch::kBytes;

  LODE_DEVICE uint8_t* input_at(unsigned group) const {
    return shared_bytes() + args_.inputs_at + group / kStepGroups % 2 * Multiply::kInputs * kPitch;
  }

  /// Starts to copy the weights from `group` on. Each half of the warp takes a tile.
  LODE_DEVICE void fill(int buffer, int group) const {
    const int tile = lane() / 16;
    if (group >= strip_.end || tile >= strip_.tiles) return;
    const DeviceMatrix& matrix = strip_.target.matrix;
    const int first = lane() % 16 * kChunk;
    const int patch = static_cast<unsigned>(group) / Patch::kGroups;
    const uint8_t* from = strip_.data + ((tile * matrix.patches + patch) * Patch::kBytes + first);
    uint8_t* to = shared_bytes() + buffer + tile * kFillBytes + first;
    const int bytes =
        kFillBytes > Patch::kBytes && patch + 1 == matrix.patches ? Patch::kBytes : kFillBytes;
#pragma unroll
    for (int at = 0; at < kFillBytes; at += 16 * kChunk) {
      if (at + 16 * kChunk <= Patch::kBytes || first + at < bytes) copy_async(to + at, from + at);
    }
  }

  /// The block starts to copy a step of its input. Four threads take a row.
  LODE_DEVICE void fetch(int group) const {
    if (group >= strip_.end) return;
    const int first = lane() % 4 * kChunk;
    const int left = (strip_.end - group) * static_cast<int>(sizeof(Group));
#pragma unroll 1
    for (int row = thread() >> 2; row < strip_.count; row += threads() >> 2) {
      const uint8_t* from = pinned(shared_as<Rows>().inputs[row]) +
                            static_cast<unsigned>(group * sizeof(Group) + first);
      uint8_t* to = input_at(group) + row * kPitch + first;
      if (left >= kStepBytes) {
#pragma unroll
        for (int at = 0; at < kStepBytes; at += 4 * kChunk) copy_async(to + at, from + at);
        continue;
      }
#pragma unroll 1
      for (int at = 0; at < kStepBytes; at += 4 * kChunk)
        first + at < left ? copy_async(to + at, from + at) : store(to + at, Words4{});
    }
  }

  LODE_DEVICE const uint8_t* patch(int tile) const {
    return shared_bytes() + buffer_ + tile * kFillBytes;
  }

  /// Calls `visit(n)` for every other tile of input, as far as there are rows.
  template <class Visit>
  LODE_DEVICE void for_each_couple(Visit&& visit) const {
#pragma unroll
    for (int n = 0; n < kInputTiles; n += 2) {
      if (n != 0 && n * kTileInputs >= strip_.count) break;
      visit(n);
    }
  }

  LODE_DEVICE void add_step(StripSums& sums, const uint8_t* input, int in_fill, int groups) const {
#pragma unroll 1
    for (int i = 0; i < groups; i += Patch::kTakesCodes ? 2 : 1) {
      const uint8_t* own = input + i * sizeof(Group);
      if constexpr (!Patch::kTakesCodes) {
        add_split(sums, i, own);
      } else if constexpr (Patch::kRuns == 1) {
        add_pair<0, 2>(sums, (in_fill + i) >> 1, own);
      } else {  // the registers do not hold the scales of both tiles
        add_pair<0, 1>(sums, (in_fill + i) >> 1, own);
        add_pair<1, 1>(sums, (in_fill + i) >> 1, own);
      }
    }
  }

  /// A pair of groups of `Tiles` tiles from `First`, which are unpacked once for all of the input.
  template <int First, int Tiles>
  LODE_DEVICE void add_pair(StripSums& sums, int pair, const uint8_t* input) const {
    const uint8_t* named =
        input + (lane() / 16 * 8 + lane() % 8) * kPitch + lane() / 8 % 2 * kChunk;
    const uint8_t* summed = input + 2 * tile_quad() * kPitch;
    const auto* grid = reinterpret_cast<const uint32_t*>(shared_bytes() + strip_.target.grid_at);
    Operands weights[Tiles];
    PairScales<Patch> pairs[Tiles];
#pragma unroll
    for (int m = 0; m < Tiles; ++m) {
      weights[m] = Patch::codes(patch(First + m), pair, grid);
      pairs[m] = {patch(First + m), pair};
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      typename Own::Scales scales[Tiles];
#pragma unroll
      for (int m = 0; m < Tiles; ++m) scales[m] = pairs[m].of(i);
      for_each_couple([&](int first) {
        const int at = first * kTileInputs * kPitch + i * static_cast<int>(sizeof(Group));
        const Words4 codes = load_tiles(named + at);
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          if (first == 0 && n == 1 && strip_.count <= kTileInputs) break;
          using Factors = typename Own::Factors;
          const uint8_t* left = summed + at + n * kTileInputs * kPitch;
          const Factors sides[2] = {Factors(left), Factors(left + kPitch)};
#pragma unroll
          for (int m = 0; m < Tiles; ++m) {
            typename Own::Biased biased;
            biased.add(weights[m].of[i], codes[2 * n], codes[2 * n + 1]);
#pragma unroll
            for (int side = 0; side < 2; ++side)
              scales[m].add(sums[First + m][first + n], biased, sides[side], side);
          }
        }
      });
    }
  }

  LODE_DEVICE void add_split(StripSums& sums, int group, const uint8_t* input) const {
    using Weights = typename Own::Weights;
    const Weights weights[kStripTiles] = {Weights(patch(0) + group * Patch::kBytes),
                                          Weights(patch(1) + group * Patch::kBytes)};
    const uint8_t* named = input + lane() % kTileInputs * kPitch;
    for_each_couple([&](int first) {
#pragma unroll
      for (int n = first; n < first + 2; ++n) {
        const typename Own::Inputs inputs({named + n * kTileInputs * kPitch, {}});
#pragma unroll
        for (int m = 0; m < kStripTiles; ++m) Own::add(sums[m][n], weights[m], inputs);
      }
    });
  }

  const Multiply& args_;
  const Strip& strip_;
  int buffer_, other_;  // in shared memory; the same unless the buffer is doubled
};

/// Four values of x, from the streams' sums for them.
LODE_DEVICE Floats4 mixed(const Multiply& args, const float* sums, int row, int column) {
  const int streams = warps() / args.band_warps;
  Floats4 x = {};
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) {
    // Loads that no branch guards can all be on their way together.
    const int stream = lesser(c, streams - 1);
    const auto mix = load<Floats4>(sums + stream * args.band_warps * kStripSums);
    const Floats4 normalised =
        load_four(args.normalised, row, stream * args.result.groups * kGroup + column);
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = fmaf(c < streams ? sigmoid(mix[i]) : 0, normalised[i], x[i]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) x[i] *= share_of(streams);
  return x;
}

/// Joins the matrices' sums into `result`. A thread takes four columns at a time.
LODE_DEVICE void join_bands(const Multiply& args, const float* sums, int count) {
  const int band = args.band_warps * Multiply::kStripRows;
  const int width = args.result.groups * kGroup;
  const int own = 4 * thread() & (band - 1);
  const int column = block().x * band + own;
  const int at_once = 4 * threads() / band;
  const int input = 4 * thread() / band;
#pragma unroll 2
  for (int first = 0; first < count; first += at_once) {
    const int row = shared_as<Rows>().outputs[lesser(first + input, count - 1)];
    const float* at = sums + own / Multiply::kStripRows * kStripSums +
                      lesser(first + input, count - 1) * kSumsPitch + own % Multiply::kStripRows;
    Floats4 values;
    if (args.ending == Ending::kMix) {
      values = mixed(args, at, row, lesser(column, width - 4));
    } else {
      const auto gate = load<Floats4>(at);
      const auto up = load<Floats4>(at + args.band_warps * kStripSums);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = gated(gate[i], up[i]);
    }
    store_four(args.result, row, column, values, first + input < count && column < width);
  }
}

}  // namespace

LODE_KERNEL(Multiply, Multiply::kMaxWarps* kLanes, 2) {
  const int own = whole_warp();
  int index = 0;
  int strip = block().x * warps() + own;
  if (args.ending == Ending::kStore) {
#pragma unroll
    for (int i = 1; i < Multiply::kMost; ++i) index += strip >= args.first_strips[i] ? 1 : 0;
    strip -= args.first_strips[index];
  } else {
    index = own / args.band_warps;
    strip = (block().x - index) * args.band_warps + own;
  }
  const Multiply::Target& target = args.targets[index];
  const DeviceMatrix& matrix = target.matrix;

  await_inputs(args.stage);
  const uint8_t* data = matrix.data;
  int first = block().y * args.inputs;
  int count = lesser(args.rows - first, args.inputs);
  if (args.jobs != nullptr) {
    const ExpertJob job = args.jobs[block().y];
    if (job.count == 0) return;
    data = reinterpret_cast<const uint8_t* const*>(data)[job.expert];
    first = job.first;
    count = job.count;
  }
  for (int i = thread(); i < count; i += threads()) {
    const int row = args.jobs != nullptr ? args.order[first + i] : first + i;
    shared_as<Rows>().outputs[i] = row;
    shared_as<Rows>().inputs[i] = input_at(args.input, matrix, row / args.fan_out);
  }
#pragma unroll 1
  for (const Multiply::Target& each : args.targets) {
    if (each.copies_grid) copy_grid(each.matrix, shared_bytes() + each.grid_at);
  }

  const int start = block().z * args.slice_groups;
  const Strip work = {target,
                      element(data, kStripTiles * strip, matrix.tile_bytes()),
                      matrix.tiles() - kStripTiles * strip,
                      count,
                      start,
                      lesser(start + args.slice_groups, matrix.groups)};
  auto* sums = reinterpret_cast<float*>(shared_bytes() + sizeof(Rows));
  const auto multiply = [&]<class Patch>(Patch) {
    StripProduct<Patch>(args, work, own).run(sums + own * kStripSums);
  };
  if (matrix.type == WeightType::Q3_K && args.jobs == nullptr) {
    multiply(FoldedPatch{});
  } else {
    with_patch(matrix, multiply);
  }
  if (matrix.scales != nullptr) {
    const float scale = matrix.scales[args.jobs[block().y].expert];
    sync_warp();
    for (int i = 0; i < count; ++i) sums[own * kStripSums + i * kSumsPitch + lane()] *= scale;
  }

  if (args.ending != Ending::kStore) {
    sync_block();
    return join_bands(args, sums, count);
  }
  sync_warp();
  const int row = strip * Multiply::kStripRows + lane();
  if (row >= matrix.rows) return;
  float* out = element(target.out, block().z * args.rows, args.stride, row);
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    *element(out, shared_as<Rows>().outputs[i], args.stride) =
        sums[own * kStripSums + i * kSumsPitch + lane()];
  }
}

}  // namespace lode::gpu
