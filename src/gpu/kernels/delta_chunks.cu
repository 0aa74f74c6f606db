#include "gpu/kernels/delta_chunks.hpp"

#include "gpu/kernels/delta_parts.cuh"

namespace lode::gpu {
namespace {

constexpr int kRows = DeltaChunks::kRows;
constexpr int kHead = DeltaLayer::kHead;
constexpr int kBefore = DeltaLayer::kTaps - 1;
template <int Width>
using Split = DeltaChunks::Split<Width>;

/// A chunk's rows, counted from the span's first.
struct ChunkRows {
  int first, count;

  LODE_DEVICE ChunkRows(const SpanEntry& span, int chunk) {
    const int lead = span.start % kRows;
    first = greater(chunk * kRows - lead, 0);
    count = lesser((chunk + 1) * kRows - lead, span.count) - first;
  }
};

/// The lane's channels of u in a row of the span, or in one of the kBefore before it.
LODE_DEVICE Floats4 input_of(const DeltaLayer& layer, const SpanEntry& span, int head, int part,
                             int row) {
  const auto* projected = reinterpret_cast<const Floats4*>(
      element(layer.projected, span.first_row + row, layer.stride, column_of(layer, head, part)));
  const Floats4* kept =
      layer.state(span.slot, head).inputs[span.pending + kBefore + lesser(row, 0)][part];
  return row >= 0 || span.start != 0 ? (row >= 0 ? projected : kept)[lane()] : Floats4{};
}

/// A tile of 16 by 16 sums: the tensor cores' for its left and its right half.
using Square = Floats4[2];

/// The same as operands.
struct Operand {
  Words4 high, low;

  /// As `a` of the tensor cores.
  LODE_DEVICE static Operand of(const Floats4& left, const Floats4& right) {
    Operand operand;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Floats4& half = i < 2 ? left : right;
      const Words2 parts = split(half[i % 2 * 2], half[i % 2 * 2 + 1]);
      operand.high[i] = parts[0];
      operand.low[i] = parts[1];
    }
    return operand;
  }

  /// 16 columns of a matrix in shared memory, as `a`.
  template <int Width>
  LODE_DEVICE static Operand rows(const Split<Width>& matrix, int column) {
    const auto at = [&](int part) {
      return &matrix.parts[part][lane() % 16][column + lane() / 16 * 8];
    };
    return {load_tiles(at(0)), load_tiles(at(1))};
  }

  /// The same as `b`, whose rows are then summed over.
  template <int Width>
  LODE_DEVICE static Operand down(const Split<Width>& matrix, int column) {
    const auto at = [&](int part) {
      return &matrix.parts[part][lane() % 16][column + lane() / 16 * 8];
    };
    return {load_transposed(at(0)), load_transposed(at(1))};
  }

  /// As `b`, whose columns are then summed over.
  template <int Width>
  LODE_DEVICE static Operand across(const Split<Width>& matrix, int column) {
    const auto at = [&](int part) {
      return &matrix.parts[part][lane() / 16 * 8 + lane() % 8][column + lane() / 8 % 2 * 8];
    };
    return {load_tiles(at(0)), load_tiles(at(1))};
  }
};

LODE_DEVICE void add_product(Square& sums, const Operand& a, const Operand& b) {
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    const Words4& right = i / 2 == 1 ? b.low : b.high;
    mma_bf16(sums[i % 2], i / 2 == 0 ? a.low : a.high, right[i % 2 * 2], right[i % 2 * 2 + 1]);
  }
}

/// Calls `visit(sum, row, column)` for the lane's part of a square.
template <class Visit>
LODE_DEVICE void for_each_cell(Floats4* square, Visit&& visit) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    visit(square[i / 4][i % 4], tile_line() + i / 2 % 2 * 8, i / 4 * 8 + 2 * tile_quad() + i % 2);
}

template <int Width>
LODE_DEVICE void store_cell(Split<Width>& matrix, int row, int column, float value) {
  const Words2 parts = split(value, 0);
  matrix.parts[0][row][column] = static_cast<uint16_t>(parts[0]);
  matrix.parts[1][row][column] = static_cast<uint16_t>(parts[1]);
}

/// A warp makes a head's rows of Q, K or V. Past the chunk's end, Q and K are 0.
LODE_DEVICE void convolve_rows(const PrepareChunks& args, const SpanEntry& span, ChunkRows rows,
                               int head, int part) {
  const DeltaLayer& layer = args.layer;
  Floats4 taps[4];
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    taps[c] = load<Floats4>(layer.conv +
                            DeltaLayer::kTaps * (column_of(layer, head, part) + 4 * lane() + c));
  }
  Floats4 inputs[kBefore + kRows];
  const float* first = element(layer.projected, span.first_row + rows.first, layer.stride,
                               column_of(layer, head, part) + 4 * lane());
#pragma unroll
  for (int r = 0; r < kRows; ++r)
    inputs[kBefore + r] = load<Floats4>(first + lesser(r, rows.count - 1) * layer.stride);
#pragma unroll
  for (int r = 0; r < kBefore; ++r)
    inputs[r] = input_of(layer, span, head, part, rows.first - kBefore + r);

  DeltaChunks::Keys& keys = shared_as<PrepareChunks::Shared>().keys;
  Split<kHead>& matrix = part == kQuery ? keys.queries : keys.keys;
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const Floats4 x = convolve(taps, inputs + r);
    if (part == kValue) {
      const int row = (span.first_row + rows.first + r) * layer.value_heads + head;
      if (r < rows.count) store(element(args.values, row, kHead, 4 * lane()), x);
      continue;
    }
    const float factor = r < rows.count ? length_factor(x, part) : 0;
    const Words2 first = split(x[0] * factor, x[1] * factor);
    const Words2 second = split(x[2] * factor, x[3] * factor);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      store(&matrix.parts[i][r][4 * lane()], Words2{{first[i], second[i]}});
  }
}

/// A warp makes a value head's Mixing from K Kᵀ and Q Kᵀ.
LODE_DEVICE void solve(const PrepareChunks& args, const SpanEntry& span, ChunkRows rows, int head,
                       Square& likeness, Square& match) {
  constexpr float kLeastLog = -80;  // which leaves nothing of S, and keeps the sums finite
  const DeltaLayer& layer = args.layer;
  DeltaChunks::Mixing& mixing = *element(args.mixings, block().y, layer.value_heads, head);
  const int own = lane() % kRows;
  float log_kept = 0;
  float beta = 0;
  if (own < rows.count) {
    const float* rates = element(layer.projected, span.first_row + rows.first + own, layer.stride,
                                 column_of(layer, head, kRates));
    log_kept = fmaxf(log_decay(rates[0], layer.decay[head], layer.decay_bias[head]), kLeastLog);
    beta = sigmoid(rates[layer.value_heads]);
  }
#pragma unroll
  for (int step = 1; step < kRows; step *= 2) {
    const float earlier = shuffle(log_kept, greater(own - step, 0));
    if (own >= step) log_kept += earlier;
  }
  const float fading = quick_exp(shuffle(log_kept, kRows - 1) - log_kept);
  if (lane() < kRows) {
    mixing.kept[own] = quick_exp(log_kept);
    mixing.fading[own] = fading;
  }

  auto& system = shared_as<PrepareChunks::Shared>().systems[warp()];
  const auto decay = [&](int i, int j) {
    const float share = quick_exp(shuffle(log_kept, i) - shuffle(log_kept, j));
    return j <= i ? share : 0;
  };
  for_each_cell(
      match, [&](float sum, int i, int j) { store_cell(mixing.reader, i, j, sum * decay(i, j)); });
  sync_warp();
  for_each_cell(likeness, [&](float sum, int i, int j) {
    system[i][j] = sum * decay(i, j) * shuffle(beta, i);
  });
  sync_warp();

  // A lane substitutes its way down one column of T.
  float column[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    column[i] = i == own ? beta : 0;
#pragma unroll
    for (int j = 0; j < i; ++j) column[i] = fmaf(-system[i][j], column[j], column[i]);
    if (lane() < kRows) store_cell(mixing.solver, i, own, column[i]);
  }
}

/// A warp's 16 columns of S, transposed into rows of the tensor cores' sums.
class StateTile {
 public:
  LODE_DEVICE explicit StateTile(int first_column) : first_(first_column) {}

  /// With the rows of the last window that turned out to be final.
  LODE_DEVICE void load_from(DeltaState& state, int pending) {
    for_each([&](float& cell, int key, int column) { cell = state.cell(key, column); });
#pragma unroll 1
    for (int r = 0; r < pending; ++r) {
      const DeltaState::Update& update = state.updates[r];
      for_each([&](float& cell, int key, int column) {
        cell = fmaf(update.key[key / 4][key % 4], update.change[column / 4][column % 4],
                    update.gamma * cell);
      });
    }
  }

  LODE_DEVICE void store_to(DeltaState& state) {
    for_each([&](float cell, int key, int column) { state.cell(key, column) = cell; });
  }

  /// Takes S through a chunk, and calls `emit(value, column, row)` for its O.
  template <class Emit>
  LODE_DEVICE void pass(const CarryState::Chunk& chunk, int count, Emit&& emit) {
    const DeltaChunks::Mixing& mixing = chunk.mixing;
    Square recalled[2] = {};  // two chains each, since one would wait for itself
    Square read = {};
#pragma unroll
    for (int i = 0; i < kSquares; ++i) {
      const Operand cells = Operand::of(cells_[i][0], cells_[i][1]);
      add_product(recalled[i % 2], cells, Operand::across(chunk.keys.keys, kRows * i));
      add_product(read, cells, Operand::across(chunk.keys.queries, kRows * i));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) recalled[0][i / 4][i % 4] += recalled[1][i / 4][i % 4];
    for_each_cell(recalled[0], [&](float& sum, int column, int row) {
      const float value = chunk.values[row][(first_ + column) % CarryState::kColumns];
      sum = row < count ? fmaf(-mixing.kept[row], sum, value) : 0;
    });
    Square changes = {};
    add_product(changes, Operand::of(recalled[0][0], recalled[0][1]),
                Operand::across(mixing.solver, 0));

    for_each_cell(read, [&](float& sum, int, int row) { sum *= mixing.kept[row]; });
    add_product(read, Operand::of(changes[0], changes[1]), Operand::across(mixing.reader, 0));

    for_each_cell(changes, [&](float& sum, int, int row) { sum *= mixing.fading[row]; });
    const Operand faded = Operand::of(changes[0], changes[1]);
    const float kept = mixing.kept[kRows - 1];
#pragma unroll
    for (int i = 0; i < kSquares; ++i) {
      Square added = {};  // apart, since the tensor cores truncate their sums
      add_product(added, faded, Operand::down(chunk.keys.keys, kRows * i));
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        float& cell = cells_[i][j / 4][j % 4];
        cell = fmaf(kept, cell, added[j / 4][j % 4]);
      }
    }
    for_each_cell(read, [&](float sum, int column, int row) {
      if (row < count) emit(sum, first_ + column, row);
    });
  }

 private:
  static constexpr int kSquares = kHead / kRows;

  template <class Visit>
  LODE_DEVICE void for_each(Visit&& visit) {
#pragma unroll
    for (int i = 0; i < kSquares; ++i) {
      for_each_cell(cells_[i], [&](float& cell, int column, int key) {
        visit(cell, kRows * i + key, first_ + column);
      });
    }
  }

  int first_;
  Square cells_[kSquares] = {};
};

template <class T>
LODE_DEVICE void copy_whole(T& to, const T& from) {
  constexpr int kStep = CarryState::kThreads * kChunk;
#pragma unroll
  for (int first = 0; first < static_cast<int>(sizeof(T)); first += kStep) {
    const size_t at = first + thread() * kChunk;
    if (first + kStep <= static_cast<int>(sizeof(T)) || at < sizeof(T))
      copy_async(reinterpret_cast<uint8_t*>(&to) + at,
                 reinterpret_cast<const uint8_t*>(&from) + at);
  }
}

}  // namespace

LODE_KERNEL(PrepareChunks, PrepareChunks::kMaxWarps* kLanes, 3) {
  const DeltaLayer& layer = args.layer;
  const SpanEntry span = fresh(args.span);
  const ChunkRows rows(span, block().y);
  await_inputs(args.stage);
  if (rows.count <= 0) return;
  const int own = whole_warp();
  const int sharers = ceil_div(layer.value_heads - block().x, layer.key_heads);
#pragma unroll 1
  for (int task = own; task < kValue + sharers; task += warps()) {
    convolve_rows(args, span, rows, block().x + greater(task - kValue, 0) * layer.key_heads,
                  lesser<int>(task, kValue));
  }
  sync_block();

  const DeltaChunks::Keys& keys = shared_as<PrepareChunks::Shared>().keys;
  if (own < kValue) {
    DeltaChunks::Keys& kept = *element(args.keys, block().y, layer.key_heads, block().x);
    auto* to = reinterpret_cast<Words4*>(&kept);
    for (size_t i = thread(); i < sizeof keys / kChunk; i += kValue * kLanes)
      to[i] = reinterpret_cast<const Words4*>(&keys)[i];
    return;
  }
  Square likeness = {};
  Square match = {};
#pragma unroll
  for (int column = 0; column < kHead; column += kRows) {
    const Operand across = Operand::across(keys.keys, column);
    add_product(likeness, Operand::rows(keys.keys, column), across);
    add_product(match, Operand::rows(keys.queries, column), across);
  }
#pragma unroll 1
  for (int i = own - kValue; i < sharers; i += warps() - kValue)
    solve(args, span, rows, block().x + i * layer.key_heads, likeness, match);
}

LODE_KERNEL(CarryState, CarryState::kThreads, 1) {
  constexpr int kColumns = CarryState::kColumns;
  constexpr int kDepth = CarryState::kDepth;
  auto& chunks = shared_as<CarryState::Chunk[kDepth]>();
  const DeltaLayer& layer = args.layer;
  const int head = block().y;
  const SpanEntry span = fresh(args.span);
  DeltaState& state = layer.state(span.slot, head);
  StateTile tile(block().x * kColumns + warp() * kTileRows);
  if (span.start != 0) tile.load_from(state, span.pending);
  await_inputs(args.stage);

  const int stride = layer.value_heads * kHead;
  float* values = element(args.values, span.first_row, stride, head * kHead);
  const DeltaChunks::Keys* keys = args.keys + head % layer.key_heads;
  const auto fetch = [&](int index) {
    if (const ChunkRows rows(span, index); rows.count > 0) {
      CarryState::Chunk& chunk = chunks[index % kDepth];
      copy_whole(chunk.keys, *element(keys, index, layer.key_heads));
      copy_whole(chunk.mixing, *element(args.mixings, index, layer.value_heads, head));
#pragma unroll
      for (int first = 0; first < kRows * kColumns; first += 4 * CarryState::kThreads) {
        const int row = (first + 4 * thread()) / kColumns;
        const int column = 4 * thread() % kColumns;
        if (row >= rows.count) continue;
        copy_async(&chunk.values[row][column],
                   element(values, rows.first + row, stride, block().x * kColumns + column));
      }
    }
    commit_copies();
  };

#pragma unroll 1
  for (int index = 0; index < kDepth - 1; ++index) fetch(index);
#pragma unroll 1
  for (int index = 0;; ++index) {
    const ChunkRows rows(span, index);
    if (rows.count <= 0) break;
    await_copies<kDepth - 2>();
    sync_block();
    fetch(index + kDepth - 1);
    float* out = element(values, rows.first, stride);
    tile.pass(chunks[index % kDepth], rows.count,
              [&](float value, int column, int row) { out[row * stride + column] = value; });
  }
  tile.store_to(state);

  // The span's last rows of u become the history.
  if (block().x != 0 || warp() > kValue) return;
  Floats4 last[kBefore];
#pragma unroll
  for (int r = 0; r < kBefore; ++r)
    last[r] = input_of(layer, span, head, warp(), span.count - kBefore + r);
#pragma unroll
  for (int r = 0; r < kBefore; ++r) state.inputs[r][warp()][lane()] = last[r];
}

LODE_KERNEL(GateHeads, GateHeads::kWarps* kLanes, 1) {
  const DeltaLayer& layer = args.layer;
  const int head = block().x * warps() + warp();
  const auto norm = load<Floats4>(layer.norm + 4 * lane());
  await_inputs(args.stage);
  if (head >= layer.value_heads) return;
  const int row = block().y;
  finish_head(
      layer, row, head,
      load<Floats4>(element(args.values, row * layer.value_heads + head, kHead, 4 * lane())), norm,
      load<Floats4>(
          element(layer.projected, row, layer.stride, column_of(layer, head, kGate) + 4 * lane())));
}

}  // namespace lode::gpu
