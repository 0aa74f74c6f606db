#include "formats/decoders.hpp"
#include "gpu/kernels/basics.cuh"
#include "gpu/kernels/rows.hpp"

namespace lode::gpu {
namespace {

LODE_DEVICE float weight_at(const Table& matrix, int row, int column) {
  const uint8_t* bytes = element(matrix.data, row, matrix.row_bytes);
  return with_decoder(matrix.type, [&]<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) {
      const uint8_t* block = bytes + column / Decoder::kWeights * Decoder::kBytes;
      const int index = column % Decoder::kWeights;
      const types::Codes codes = Decoder::codes(block, index / kGroup, index % 16 / 4, matrix.grid);
      const uint32_t word = index % kGroup < 16 ? codes.low : codes.high;
      return Dequantiser<Decoder>(block, index / 16)(static_cast<int8_t>(word >> 8 * (index % 4)));
    } else {
      return Decoder::value(bytes, column);
    }
  });
}

LODE_DEVICE int own_column() { return block().x * threads() + thread(); }

/// The blocks of a row copy `count` items together.
template <class T>
LODE_DEVICE void copy_items(T* to, const T* from, int count) {
  const int chunks = count * static_cast<int>(sizeof(T)) / static_cast<int>(sizeof(Words4));
  for (int i = own_column(); i < chunks; i += blocks().x * threads()) {
    reinterpret_cast<Words4*>(to)[i] = reinterpret_cast<const Words4*>(from)[i];
  }
}

}  // namespace

LODE_KERNEL(Fetch, 256, 1) {
  await_inputs(args.stage);
  copy_items(args.to, args.from, args.count);
}

LODE_KERNEL(Embed, 256, 1) {
  await_inputs(args.stage);
  const int width = args.table.groups * kGroup;
  const int row = block().y;
  if (own_column() >= width) return;
  const float* vector = args.rows[row].vector;
  const float value = vector != nullptr ? vector[own_column()]
                                        : weight_at(args.table, args.rows[row].token, own_column());
  for (int c = 0; c < args.streams; ++c)
    *element(args.residual, row * args.streams + c, width, own_column()) = value;
}

LODE_KERNEL(DecodeRows, 256, 1) {
  await_inputs(args.stage);
  if (own_column() >= args.table.groups * kGroup) return;
  store_input(args.out, block().y, own_column(), weight_at(args.table, block().y, own_column()));
}

LODE_KERNEL(NgramGate, 1024, 1) {
  await_inputs(args.stage);
  auto& partials = shared_as<float[4][kLanes]>();
  const int width = args.width;
  const int first = block().x * width;
  const int stream = block().y * blocks().x + block().x;
  const float* projected = element(args.projected, block().y, (blocks().x + 1) * width);
  const float* values = projected + blocks().x * width;
  const float* residual = element(args.residual, stream, width);

  Floats4 sums = {};  // the squares of the key, X and the value, and the product
#pragma unroll 4
  for (int i = thread(); i < width; i += threads()) {
    const float key = projected[first + i];
    sums[0] = fmaf(key, key, sums[0]);
    sums[1] = fmaf(residual[i], residual[i], sums[1]);
    sums[2] = fmaf(values[i], values[i], sums[2]);
    sums[3] =
        fmaf(key * args.key_norm[first + i], residual[i] * args.query_norm[first + i], sums[3]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = block_sum(sums[i], partials[i]);

  const float match = sums[3] * inverse_rms(sums[0], width, args.epsilon) *
                      inverse_rms(sums[1], width, args.epsilon) / sqrtf(static_cast<float>(width));
  const float gate =
      sigmoid(match == 0 ? 0 : copysignf(sqrtf(greater(1e-6F, fabsf(match))), match));
  const float factor = gate * inverse_rms(gate * gate * sums[2], width, args.epsilon);
  if (thread() == 0) args.gates[stream] = gate;
#pragma unroll 4
  for (int i = thread(); i < width; i += threads()) {
    *element(args.normalised, stream, width, i) = values[i] * factor * args.conv_norm[first + i];
  }
}

LODE_KERNEL(NgramConvolve, 1024, 1) {
  await_inputs(args.stage);
  const int width = args.width;
  const int wide = blocks().x * width;
  const int index = block().y;
  const Row row = args.rows[index];
  const float gate = args.gates[index * blocks().x + block().x];
  for (int i = block().z * threads() + thread(); i < width; i += blocks().z * threads()) {
    const int channel = block().x * width + i;
    float sum = 0;
#pragma unroll 4
    for (int tap = 0; tap < args.taps; ++tap) {
      const int back = (args.taps - 1 - tap) * args.dilation;
      const float* earlier =
          back <= row.before
              ? element<const float>(args.normalised, index - back, wide)
              : element(args.history,
                        row.slot * kHistory + (row.position + kHistory - back) % kHistory, wide);
      sum = fmaf(args.conv[channel * args.taps + tap], back <= row.position ? earlier[channel] : 0,
                 sum);
    }
    const float value = *element(args.projected, index, wide + width, wide + i);
    *element(args.residual, index, wide, channel) += fmaf(gate, value, silu(sum));
  }
}

LODE_KERNEL(Remember, 256, 1) {
  await_inputs(args.stage);
  const Row row = args.rows[block().y];
  if (row.after >= kHistory) return;
  copy_items(element(args.history, row.slot * kHistory + row.position % kHistory, args.width),
             element(args.values, block().y, args.stride), args.width);
}

LODE_KERNEL(Join, 1024, 1) {
  await_inputs(args.stage);
  auto& partials = shared_as<float[2][kLanes]>();
  auto* embedding = reinterpret_cast<float*>(shared_bytes() + sizeof partials);
  const int width = args.table.groups * kGroup;
  const int row = block().y;
  const int stream = block().x;
  const Token token = args.rows[row].next;
  const auto hidden = [&](int i) {
    return args.streams > 1 ? *element(args.residual, row, args.streams * width, i)
                            : load_split(args.x, row, i);
  };

  Floats2 squares = {};
#pragma unroll 8
  for (int i = thread(); i < args.streams * width; i += threads())
    squares[0] = fmaf(hidden(i), hidden(i), squares[0]);
  for (int i = thread(); i < width; i += threads()) {
    embedding[i] = weight_at(args.table, token, i);
    squares[1] = fmaf(embedding[i], embedding[i], squares[1]);
  }
  const float hidden_factor =
      inverse_rms(block_sum(squares[0], partials[0]), args.streams * width, args.epsilon);
  const float token_factor = inverse_rms(block_sum(squares[1], partials[1]), width, args.epsilon);

  const int out = row * args.streams + stream;
  for (int i = thread(); i < width; i += threads()) {
    const float token_part = embedding[i] * token_factor * args.token_norm[i];
    const float hidden_part =
        hidden(stream * width + i) * hidden_factor * args.hidden_norm[stream * width + i];
    store_input(args.out, out, i, token_part);
    store_input(args.out, out, width + i, hidden_part);
  }
}

LODE_KERNEL(KeepLast, 256, 1) {
  await_inputs(args.stage);
  const int span = block().y;
  int last = args.spans[span].first_row + args.spans[span].count - 1;
  if (args.accepted_only) {
    for (int row = last - 1; row >= args.spans[span].first_row; --row) {
      if (args.rows[row].next != args.rows[row + 1].token) last = row;
    }
  }
  if (own_column() == 0) args.last_rows[span] = args.rows[last];
  const auto keep = [&](auto* to, const auto* from, int count) {
    copy_items(element(to, span, count), element(from, last, count), count);
  };
  keep(args.last_residual, args.residual, args.residual_width);
  keep(args.last_x.codes, args.x.codes, args.x.groups);
  keep(args.last_x.split, args.x.split, args.x.groups);
}

}  // namespace lode::gpu
