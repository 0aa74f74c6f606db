#include "gpu/kernels/reading.hpp"
#include "gpu/kernels/warp_product.cuh"

namespace lode::gpu {
namespace {

LODE_DEVICE float low_rank_input(float sum, int streams) {
  return silu(sum / static_cast<float>(streams));
}
LODE_DEVICE float gain(float sum, int streams) {
  return 2 * sigmoid(sum / static_cast<float>(streams));
}

}  // namespace

LODE_KERNEL(Normalise, 1024, 1) {
  allow_next_kernel();
  const int first = block().x * args.width;
  float weights[Normalise::kPerThread];
  float values[Normalise::kPerThread];
  const auto read = [&](const float* from, float (&to)[Normalise::kPerThread]) {
#pragma unroll
    for (int i = 0; i < Normalise::kPerThread; ++i) {
      const int column = thread() + i * threads();
      to[i] = column < args.width ? from[column] : 0;
    }
  };
  read(args.norm + first, weights);
  await_inputs(args.stage);
  read(element(args.residual, block().y, blocks().x * args.width, first), values);

  float squares = 0;
#pragma unroll
  for (const float value : values) squares = fmaf(value, value, squares);
  const float factor =
      inverse_rms(block_sum(squares, shared_as<float[kLanes]>()), args.width, args.epsilon);
#pragma unroll
  for (int i = 0; i < Normalise::kPerThread; ++i) {
    const int column = thread() + i * threads();
    if (column < args.width)
      store_input(args.out, block().y, first + column, values[i] * factor * weights[i]);
  }
}

LODE_KERNEL(HyperDown, HyperDown::kMaxWarps* kLanes, 2) {
  allow_next_kernel();
  const HyperSums& sums = args.sums;
  const int first_input = block().x * kTileInputs;
  const int count = lesser(sums.rows - first_input, kTileInputs);
  const int first_sum = block().y * kTileRows;
  const bool injects = first_sum == sums.rank;
  const Factor& factor = injects ? args.inject : args.down;

  // A lane takes four consecutive columns of the warp's four groups.
  const int stream_groups = sums.width / kGroup;
  const int in_stream =
      (block().z % sums.stream_slices * warps() + warp()) * HyperDown::kWarpGroups;
  const int first_group = block().z / sums.stream_slices * stream_groups + in_stream;
  const int groups = lesser(HyperDown::kWarpGroups, stream_groups - in_stream);
  const int column = first_group * kGroup + 4 * lane();
  const bool active = 4 * lane() < groups * kGroup;

  uint8_t* buffer = shared_bytes() + warp() * args.warp_bytes;
  const WarpProduct<Inputs::kSplit> product(factor.matrix, factor.panel, factor.matrix.data,
                                            injects ? 0 : first_sum, first_group, groups, buffer);
  const Floats4 norm = active ? load<Floats4>(sums.norm + column) : Floats4{};
  await_inputs(args.stage);

  float own_squares = 0;  // lane r keeps those of row r
  product.publish(product.times(nullptr, [&](int, int, uint8_t* room) {
    for (int base = 0; base < count; base += 4) {
      Floats4 values[4] = {};
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (!active || base + r >= count) break;
        values[r] = load<Floats4>(
            element(sums.residual, first_input + base + r, sums.streams * sums.width, column));
      }
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (base + r >= count) break;
        const Floats4& x = values[r];
        const Words2 first = split(x[0] * norm[0], x[1] * norm[1]);
        const Words2 second = split(x[2] * norm[2], x[3] * norm[3]);
        SplitGroup& group =
            reinterpret_cast<SplitGroup*>(room + (base + r) * factor.panel.input_pitch)[lane() / 8];
        store(group.high + lane() % 8 * 4, Words2{{first[0], second[0]}});
        store(group.low + lane() % 8 * 4, Words2{{first[1], second[1]}});
        if (block().y != 0) continue;
        const float squares = lane_sum((x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]));
        if (lane() == base + r) own_squares = squares;
      }
    }
    return InputRows::at(room, factor.panel.input_pitch, count);
  }));
  // The squares go behind the products, as if they were those of a ninth row of input.
  if (lane() < kTileInputs)
    reinterpret_cast<float*>(buffer)[kTileInputs * kTileRows + lane()] = own_squares;
  sync_block();

  const auto out = [&](int input) {
    return element(sums.sums, (first_input + input) * sums.slices() + block().z, sums.stride());
  };
  for (int i = thread(); i < count * kTileRows; i += threads()) {
    const int row = i % kTileRows;
    if (injects && row >= sums.streams) continue;
    out(i / kTileRows)[first_sum + row] =
        result(shared_bytes(), args.warp_bytes, warps(), i / kTileRows, row);
  }
  if (block().y == 0 && warp() == warps() - 1 && lane() < count) {
    out(lane())[sums.stride() - 1] =
        result(shared_bytes(), args.warp_bytes, warps(), kTileInputs, lane());
  }
}

namespace {

/// What `srms` multiplies one stream of a row by.
LODE_DEVICE float stream_factor(const HyperUp& args, int row, int stream) {
  const HyperSums& sums = args.sums;
  const float* squares = element(sums.sums, row * sums.slices() + stream * sums.stream_slices,
                                 sums.stride(), sums.stride() - 1);
  float total = 0;
#pragma unroll
  for (int i = 0; i < HyperSums::kMaxSlices / kMaxStreams; ++i) {
    total += i < sums.stream_slices ? squares[i * sums.stride()] : 0;
  }
  return inverse_rms(total, sums.width, args.epsilon);
}

/// Four neighbouring sums of a row over one stream.
LODE_DEVICE Floats4 stream_sums(const HyperSums& sums, int row, int stream, int column) {
  const float* first =
      element(sums.sums, row * sums.slices() + stream * sums.stream_slices, sums.stride(), column);
  Floats4 total = {};
#pragma unroll
  for (int i = 0; i < HyperSums::kMaxSlices / kMaxStreams; ++i) {
    const Floats4 part =
        i < sums.stream_slices ? load<Floats4>(first + i * sums.stride()) : Floats4{};
#pragma unroll
    for (int j = 0; j < 4; ++j) total[j] += part[j];
  }
  return total;
}

/// Completes `down U` and `inject U`. Four lanes, one for each stream, make four values together.
LODE_DEVICE void activate(const HyperUp& args, int first_input, int count, uint8_t* inputs) {
  const HyperSums& sums = args.sums;
  const int stream = tile_quad();
  const int columns = sums.rank + (args.gains != nullptr ? kMaxStreams : 0);
  constexpr int kAtOnce = 4;
  for (int first = 0; first < columns; first += threads()) {
    const int column = first + thread();
    for (int base = 0; base < count; base += kAtOnce) {
      const int row = first_input + lesser(base + lane() / 4 % kAtOnce, count - 1);
      Floats4 parts[kAtOnce] = {};
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        if (column < columns && stream < sums.streams && base + r < count) {
          parts[r] = stream_sums(sums, first_input + base + r, stream, column - stream);
        }
      }
      const float factors = stream_factor(args, row, lesser(stream, sums.streams - 1));
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        if (base + r >= count) break;
        // Two exchanges add up the streams, and leave value t with lane t.
        const float factor = shuffle(factors, 4 * r + stream);
        const auto exchange = [&](float low, float high, int bit) {
          return ((stream & bit) != 0 ? high : low) +
                 shuffle_xor((stream & bit) != 0 ? low : high, bit);
        };
        const float sum = exchange(exchange(parts[r][0] * factor, parts[r][1] * factor, 1),
                                   exchange(parts[r][2] * factor, parts[r][3] * factor, 1), 2);
        if (column < sums.rank) {
          auto* groups = reinterpret_cast<SplitGroup*>(inputs + (base + r) * args.input_pitch);
          store_split(groups[column / kGroup], lane(), low_rank_input(sum, sums.streams));
        } else if (column < columns && block().y == 0) {
          args.gains[(first_input + base + r) * kMaxStreams + stream] = gain(sum, sums.streams);
        }
      }
    }
  }
}

}  // namespace

LODE_KERNEL(HyperUp, HyperUp::kThreads, 2) {
  allow_next_kernel();
  const HyperSums& sums = args.sums;
  const int first_input = block().x * kTileInputs;
  const int count = lesser(sums.rows - first_input, kTileInputs);
  const int column = block().y * kGroup + lane();
  const bool multiplies = warp() < 2 * sums.streams;
  uint8_t* inputs = shared_bytes() + 2 * sums.streams * args.warp_bytes;
  const WarpProduct<Inputs::kSplit> product(
      args.up.matrix, args.up.panel, args.up.matrix.data,
      warp() / 2 * sums.width + block().y * kGroup + warp() % 2 * kTileRows, 0,
      multiplies ? args.up.matrix.groups : 0, shared_bytes() + warp() * args.warp_bytes);

  // The last warps finish the rows, since they have least else to do.
  const int own_row = warps() - 1 - warp();
  Floats4 normalised = {};
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) {
    if (c < sums.streams) normalised[c] = sums.norm[c * sums.width + column];
  }
  await_inputs(args.stage);
  Floats4 residual = {};
  float factors = 0;
  if (own_row < count) {
#pragma unroll
    for (int c = 0; c < kMaxStreams; ++c) {
      if (c < sums.streams)
        residual[c] =
            *element(sums.residual, (first_input + own_row) * sums.streams + c, sums.width, column);
    }
  }
  activate(args, first_input, count, inputs);
  sync_block();

  if (own_row < count)
    factors = stream_factor(args, first_input + own_row, lesser(lane(), sums.streams - 1));
  if (multiplies) {
    product.publish(product.times(nullptr, [&](int first, int, uint8_t*) {
      return InputRows::at(inputs + first * sizeof(SplitGroup), args.input_pitch, count);
    }));
  }
  sync_block();

  if (own_row >= count) return;
  float x = 0;
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) {
    if (c >= sums.streams) break;
    const uint8_t* buffer = shared_bytes() + (2 * c + lane() / kTileRows) * args.warp_bytes;
    const float mix = sigmoid(result(buffer, 0, 1, own_row, lane() % kTileRows));
    x = fmaf(mix, residual[c] * shuffle(factors, c) * normalised[c], x);
  }
  store_input(args.out, first_input + own_row, column, x / static_cast<float>(sums.streams));
}

LODE_KERNEL(HyperActivate, 1024, 1) {
  begin(args.stage);
  const int row = block().x;
  const float* low = element(args.low, row, args.rank + kMaxStreams);
  for (int column = thread(); column < args.rank; column += threads()) {
    store_input(args.out, row, column, low_rank_input(low[column], args.streams));
  }
  if (args.gains != nullptr && thread() < args.streams) {
    args.gains[row * kMaxStreams + thread()] = gain(low[args.rank + thread()], args.streams);
  }
}

LODE_KERNEL(HyperMix, 1024, 1) {
  begin(args.stage);
  const int row = block().y;
  const int column = block().x * threads() + thread();
  if (column >= args.width) return;
  Floats4 mix = {};
  Floats4 normalised = {};
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) {
    if (c >= args.streams) continue;
    mix[c] = *element(args.mix, row * args.streams + c, args.width, column);
    normalised[c] = load_split(args.normalised, row, c * args.width + column);
  }
  float x = 0;
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) x = fmaf(sigmoid(mix[c]), normalised[c], x);
  store_input(args.out, row, column, x / static_cast<float>(args.streams));
}

}  // namespace lode::gpu
