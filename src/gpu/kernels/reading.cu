#include "gpu/kernels/reading.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {
namespace {

LODE_DEVICE float low_rank_input(float sum, int streams) { return silu(sum * share_of(streams)); }
LODE_DEVICE float gain(float sum, int streams) { return 2 * sigmoid(sum * share_of(streams)); }

}  // namespace

LODE_KERNEL(Normalise, 1024, 1) {
  const int first = block().x * args.width;
  const auto column = [&](int i) { return 4 * (thread() + i * threads()); };
  Floats4 weights[Normalise::kFours];
  Floats4 values[Normalise::kFours];
  const auto read = [&](const float* from, Floats4(&to)[Normalise::kFours]) {
#pragma unroll
    for (int i = 0; i < Normalise::kFours; ++i)
      to[i] = column(i) < args.width ? load<Floats4>(from + column(i)) : Floats4{};
  };
  read(args.norm + first, weights);
  const float* residual = pinned(element(args.residual, block().y, blocks().x * args.width, first));
  await_inputs(args.stage);
  read(residual, values);

  float squares = 0;
#pragma unroll
  for (const Floats4& four : values) squares += dot(four, four);
  const float factor =
      inverse_rms(block_sum(squares, shared_as<float[kLanes]>()), args.width, args.epsilon);
#pragma unroll
  for (int i = 0; i < Normalise::kFours; ++i) {
    if (4 * i * threads() >= args.width) break;
#pragma unroll
    for (int c = 0; c < 4; ++c) values[i][c] = values[i][c] * factor * weights[i][c];
    store_four(args.out, block().y, first + column(i), values[i], column(i) < args.width);
  }
}

LODE_KERNEL(HyperDown, HyperDown::kMaxWarps* kLanes, 3) {
  constexpr int kAtOnce = 4;
  const HyperSums& sums = args.sums;
  const int first_input = block().x * kTileInputs;
  const int count = lesser(sums.rows - first_input, kTileInputs);
  const int first_sum = block().y * kTileRows;
  const bool injects = first_sum == sums.rank;
  const int rows = injects ? sums.streams : kTileRows;
  const Factor& factor = args.factors[injects ? 1 : 0];

  // A lane takes four consecutive columns of the warp's four groups.
  const int own = whole_warp();
  const int stream_groups = sums.width / kGroup;
  const int in_stream = (block().z % 2 * warps() + own) * HyperDown::kWarpGroups;
  const int first_group = block().z / 2 * stream_groups + in_stream;
  const int groups = lesser(HyperDown::kWarpGroups, stream_groups - in_stream);
  const int column = first_group * kGroup + 4 * lane();
  const int own_rows = 4 * lane() < groups * kGroup ? count : 0;

  auto* results = reinterpret_cast<float*>(shared_bytes() + own * args.warp_bytes);
  auto* inputs = reinterpret_cast<uint8_t*>(results + count * HyperDown::kResults);
  const int first_patch = (injects ? 0 : block().y) * factor.matrix.patches + first_group;
  WarpProduct product(
      factor,
      {element(factor.matrix.data, first_patch, factor.matrix.patch_bytes), 1, greater(groups, 0)},
      inputs + count * HyperDown::kInputPitch);
  const Floats4 norm = own_rows != 0 ? load<Floats4>(sums.norm + column) : Floats4{};
  const int wide = sums.streams * sums.width;
  const float* residual = pinned(element(sums.residual, first_input, wide, column));
  float* out =
      pinned(element(sums.sums, first_input * sums.columns(), HyperSums::kSlices, block().z));
  await_inputs(args.stage);

#pragma unroll 1
  for (int base = 0; base < count; base += kAtOnce) {
    Floats4 values[kAtOnce];
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      values[r] = base + r < own_rows ? load<Floats4>(residual + (base + r) * wide) : Floats4{};
    }
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      if (base + r >= count) break;
      const Floats4& x = values[r];
      auto& group =
          reinterpret_cast<SplitGroup*>(inputs + (base + r) * HyperDown::kInputPitch)[lane() / 8];
      store_split(group, lane() % 8 * 4,
                  {{x[0] * norm[0], x[1] * norm[1], x[2] * norm[2], x[3] * norm[3]}});
      // The blocks of the first two tiles also sum the squares, of every other row.
      if ((base + r) % 2 != block().y) continue;
      const float squares = lane_sum(dot(x, x));
      if (lane() == 0) results[(base + r) * HyperDown::kResults + kTileRows] = squares;
    }
  }
  product.multiply_split(
      InputRows<kTileInputs>::at(inputs, HyperDown::kInputPitch, count),
      [&](int, const Floats4& tile) { publish(tile, results, HyperDown::kResults, count); });
  sync_block();

  for (int input = own; input < count; input += warps()) {
    const bool squares = lane() == kTileRows && input % 2 == block().y;
    if (lane() >= rows && !squares) continue;
    const float* first =
        reinterpret_cast<const float*>(shared_bytes()) + input * HyperDown::kResults + lane();
    out[(input * sums.columns() + (squares ? sums.columns() - 1 : first_sum + lane())) *
        HyperSums::kSlices] = sum_parts<HyperDown::kMaxWarps>(first, args.warp_bytes / 4, warps());
  }
}

namespace {

/// Completes `down U` and `inject U`, with a thread for each value. Returns, in lane 4 r + c, what
/// `srms` multiplies stream c of row r by.
LODE_DEVICE float activate(const HyperUp& args, const float* sums, int count, uint8_t* inputs,
                           int pitch) {
  constexpr int kAtOnce = 4;
  using Slices = Pack<float, HyperSums::kSlices / 2>[2];
  const int streams = args.sums.streams;
  const int rank = args.sums.rank;
  const int stride = args.sums.columns() * HyperSums::kSlices;
  const int columns = rank + (args.gains != nullptr && block().y == 0 ? streams : 0);
  const auto squares = load<Floats2>(sums + (lesser(tile_line(), count - 1) + 1) * stride -
                                     HyperSums::kSlices + 2 * tile_quad());
  const auto factors = [&] {
    return inverse_rms(squares[0] + squares[1], args.sums.width, args.epsilon);
  };

#pragma unroll 1
  for (int first = whole_warp() * kLanes; first < columns; first += threads()) {
    const int column = lesser(first + lane(), columns - 1);
#pragma unroll 1
    for (int base = 0; base < count; base += kAtOnce) {
      Slices slices[kAtOnce];
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; ++i) {
        const float* at = sums + (base + i / 2) * stride + column * HyperSums::kSlices + i % 2 * 4;
        slices[i / 2][i % 2] = base + i / 2 < count ? load<Floats4>(at) : Floats4{};
      }
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        if (base + r >= count) break;
        float sum = 0;
#pragma unroll
        for (int c = 0; c < kMaxStreams; ++c) {
          const Floats4& halves = slices[r][c / 2];
          const float factor = shuffle(factors(), 4 * (base + r) + c);
          if (c < streams) sum = fmaf(halves[c % 2 * 2] + halves[c % 2 * 2 + 1], factor, sum);
        }
        if (first < rank) {
          auto* groups = reinterpret_cast<SplitGroup*>(inputs + (base + r) * pitch);
          store_split(groups[first / kGroup], lane(), low_rank_input(sum, streams));
        } else if (lane() < streams) {
          args.gains[(block().x * kTileInputs + base + r) * kMaxStreams + lane()] =
              gain(sum, streams);
        }
      }
    }
  }
  return factors();
}

}  // namespace

LODE_KERNEL(HyperUp, HyperUp::kThreads, 2) {
  const HyperSums& sums = args.sums;
  const DeviceMatrix& matrix = args.up.matrix;
  const int first_input = block().x * kTileInputs;
  const int count = lesser(sums.rows - first_input, kTileInputs);
  const int column = block().y * kGroup + lane();
  const int own = whole_warp();
  auto* results = reinterpret_cast<float*>(shared_bytes());
  uint8_t* buffers = shared_bytes() + HyperUp::kResultBytes;
  uint8_t* inputs = buffers + 2 * sums.streams * args.up.buffer_bytes;
  const int pitch = pitch_for(matrix.input_bytes());
  WarpProduct product(args.up,
                      Share::of(args.up, matrix.data,
                                own / 2 * sums.width / kTileRows + 2 * block().y + own % 2, 0),
                      buffers + own * args.up.buffer_bytes);

  // The last warps finish the rows, since they have least else to do.
  const int own_row = warps() - 1 - own;
  const int own_streams = own_row < count ? sums.streams : 0;
  const auto read_streams = [&](const float* first) {
    Floats4 values = {};
#pragma unroll
    for (int c = 0; c < kMaxStreams; ++c) {
      if (c < own_streams) values[c] = first[c * sums.width];
    }
    return values;
  };
  const Floats4 norm = read_streams(sums.norm + column);
  const float* own_residual =
      pinned(element(sums.residual, (first_input + own_row) * sums.streams, sums.width, column));
  const float* own_sums =
      pinned(element(sums.sums, first_input * sums.columns(), HyperSums::kSlices));
  await_inputs(args.stage);
  const float factors = activate(args, own_sums, count, inputs, pitch);
  const Floats4 residual = read_streams(own_residual);
  sync_block();
  product.multiply_split(InputRows<kTileInputs>::at(inputs, pitch, count),
                         [&](int, const Floats4& tile) {
                           if (own < 2 * sums.streams)
                             publish(tile, results + own * kTileRows, HyperUp::kResults, count);
                         });
  sync_block();

  if (own_row >= count) return;
  float x = 0;
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) {
    const float mix = sigmoid(results[own_row * HyperUp::kResults + c * kGroup + lane()]);
    const float normalised = residual[c] * shuffle(factors, 4 * own_row + c) * norm[c];
    if (c < sums.streams) x = fmaf(mix, normalised, x);
  }
  store_input(args.out, first_input + own_row, column, x * share_of(sums.streams));
}

LODE_KERNEL(HyperActivate, 1024, 1) {
  await_inputs(args.stage);
  const int row = block().x;
  const int stride = args.rank + kMaxStreams;
  const auto low = [&](int column) {
    return sum_parts<HyperSums::kSlices>(element(args.low, row, stride, column),
                                         blocks().x * stride, HyperSums::kSlices);
  };
  for (int column = thread(); column < args.rank; column += threads()) {
    store_input(args.out, row, column, low_rank_input(low(column), args.streams));
  }
  if (args.gains != nullptr && thread() < args.streams) {
    args.gains[row * kMaxStreams + thread()] = gain(low(args.rank + thread()), args.streams);
  }
}

}  // namespace lode::gpu
