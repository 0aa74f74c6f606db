// From the file's blocks to panels, and to float32.
#include <algorithm>
#include <array>

#include "cpu/kernels/simd.hpp"
#include "formats/decoders.hpp"
#include "formats/grids.hpp"

LODE_BEGIN_KERNELS
namespace {

const uint8_t* bytes_of(const std::byte* data) { return reinterpret_cast<const uint8_t*>(data); }

/// One block of each row of a panel, decoded. Codes are by row, factors by run.
template <class Decoder>
struct DecodedBlocks {
  static constexpr int kRuns = Decoder::kWeights / Decoder::kRun;

  alignas(64) uint8_t codes[kPanelRows][Decoder::kWeights];
  alignas(64) float scales[kRuns][kPanelRows];
  alignas(64) float offsets[kRuns][kPanelRows];
  /// Instead of those two where a panel takes halves: such a block starts with them.
  alignas(64) uint32_t heads[kPanelRows];
};

/// Some types keep indices of levels in the file, and a panel can take those as they are.
template <class Decoder>
constexpr bool kStoresIndices = requires { typename Decoder::Levels; };

/// Writes a block's codes, moved to the zero point `Zero`, or else its indices.
template <class Decoder, int Zero>
LODE_INLINE void decode_codes(const uint8_t* __restrict block, const uint32_t* __restrict grid,
                              uint8_t* __restrict codes) {
  static_assert(Zero == Decoder::kZero || Zero == 128);
  // A signed code has its top bit flipped. An unsigned one is small enough for the sum not to
  // carry.
  constexpr uint32_t kMove = (Zero - Decoder::kZero) * 0x01010101U;
  LODE_UNROLL
  for (int group = 0; group < Decoder::kWeights / kGroup; ++group) {
    LODE_UNROLL
    for (int quad = 0; quad < 4; ++quad) {
      types::Codes both{};
      if constexpr (kStoresIndices<Decoder>) {
        const uint32_t nibbles = Decoder::level_nibbles(block, group, quad);
        both = {nibbles & 0x0F0F0F0F, nibbles >> 4 & 0x0F0F0F0F};
      } else {
        both = Decoder::codes(block, group, quad, grid);
        both = Decoder::kZero == 0 ? types::Codes{both.low ^ kMove, both.high ^ kMove}
                                   : types::Codes{both.low + kMove, both.high + kMove};
      }
      store(codes + kGroup * group + 4 * quad, both.low);
      store(codes + kGroup * group + 4 * quad + 16, both.high);
    }
  }
}

template <class Decoder, PanelLayout Layout>
LODE_INLINE void decode_block(const uint8_t* __restrict block, const uint32_t* grid, int row,
                              DecodedBlocks<Decoder>& __restrict out) {
  decode_codes<Decoder, Layout.zero>(block, grid, out.codes[row]);
  if constexpr (Layout.halves) {
    out.heads[row] = Decoder::u32(block);
    return;
  }
  LODE_UNROLL
  for (int run = 0; run < out.kRuns; ++run) {
    out.scales[run][row] = Decoder::scale(block, run * Decoder::kRun / 16);
    if constexpr (Decoder::kHasOffset) {
      out.offsets[run][row] = Decoder::offset(block, run * Decoder::kRun / 16);
    }
  }
}

/// Gives codes their places in a panel's table as they turn up.
class LevelFinder {
 public:
  explicit LevelFinder(std::byte* table) : table_(table) { places_.fill(kNone); }

  void replace_by_places(std::span<uint8_t> codes) {
    for (uint8_t& code : codes) {
      if (places_[code] == kNone) {
        table_[used_] = std::byte{code};
        places_[code] = used_++;
      }
      code = places_[code];
    }
  }

 private:
  static constexpr uint8_t kNone = 255;

  std::byte* table_;
  std::array<uint8_t, 256> places_{};
  uint8_t used_ = 0;
};

/// Where the type has any.
template <class Decoder>
void write_levels(std::byte* table) {
  if constexpr (kStoresIndices<Decoder>) {
    for (int i = 0; i < 4; ++i) store(table + 4 * i, Decoder::Levels::kTable[i] ^ 0x80808080);
  }
}

/// Stores the `Bits` bits above the lowest `below` of each code.
template <int Bits>
LODE_INLINE void store_fields(const Words (&steps)[2][4], int below, std::byte* out) {
  Words words[Bits] = {};
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    const Words field = steps[step / 4][step % 4] >> below & ((1U << Bits) - 1) * 0x01010101;
    words[word_of_step(step, Bits)] |= field << shift_of_step(step, Bits);
  }
  LODE_UNROLL
  for (int i = 0; i < Bits; ++i) store(out + i * kWordBytes, words[i]);
}

/// Stores the scales and offsets that start the blocks of kLanes rows.
template <PanelLayout Layout>
LODE_INLINE void store_heads(Words heads, int row, std::byte* group) {
  using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
  std::byte* const out = group + Layout.scales_at(0) + 2 * row;
  store(out, __builtin_convertvector(heads, Shorts));
  if constexpr (Layout.offsets) {
    store(out + Layout.factor_bytes(), __builtin_convertvector(heads >> 16, Shorts));
  }
}

/// Interleaves group `index` of the blocks.
template <class Decoder, PanelLayout Layout>
LODE_INLINE void store_group(const DecodedBlocks<Decoder>& blocks, int index, std::byte* group) {
  constexpr int kRuns = kGroup / Layout.run;
  for (int row = 0; row < kPanelRows; row += kLanes) {
    const auto* const first =
        reinterpret_cast<const std::byte*>(blocks.codes[row]) + index * kGroup;
    Words steps[2][4];
    load_transposed(first, Decoder::kWeights, steps[0]);
    load_transposed(first + 16, Decoder::kWeights, steps[1]);
    store_fields<Layout.low_bits>(steps, 0, group + 4 * row);
    if constexpr (Layout.high_bits > 0) {
      store_fields<Layout.high_bits>(steps, Layout.low_bits,
                                     group + 4 * row + Layout.low_bits * kWordBytes);
    }

    if constexpr (Layout.halves) {
      store_heads<Layout>(load<Words>(blocks.heads + row), row, group);
      continue;
    }
    for (int run = 0; run < kRuns; ++run) {
      std::byte* const out = group + Layout.scales_at(run) + 4 * row;
      store(out, load(blocks.scales[index * kRuns + run] + row));
      if constexpr (Layout.offsets) {
        store(out + Layout.factor_bytes(), load(blocks.offsets[index * kRuns + run] + row));
      }
    }
  }
}

/// The rows are read side by side, which the processor's prefetcher cannot follow. So whoever reads
/// `count` blocks fetches as many of the next panel, in order.
template <class Decoder>
LODE_INLINE void prefetch_next_panel(const Matrix& rows, int block, int row, int count) {
  const size_t blocks = rows.columns / Decoder::kWeights;
  prefetch(rows.data, ((blocks + block) * kPanelRows + row) * Decoder::kBytes,
           count * Decoder::kBytes);
}

template <class Decoder, PanelLayout Layout>
void pack_blocks(const Matrix& rows, std::byte* panel) {
  constexpr int kGroups = Decoder::kWeights / kGroup;
  const uint32_t* const grid = grid_words(Decoder::kGrid).data();
  const int blocks = rows.columns / Decoder::kWeights;
  write_levels<Decoder>(panel);
  LevelFinder levels(panel);

  DecodedBlocks<Decoder> decoded;
  if (rows.rows < kPanelRows) decoded = {};
  for (int block = 0; block < blocks; ++block) {
    for (int row = 0; row < rows.rows; ++row) {
      if (row % 8 == 0) prefetch_next_panel<Decoder>(rows, block, row, 8);
      const size_t index = static_cast<size_t>(row) * blocks + block;
      decode_block<Decoder, Layout>(bytes_of(rows.data) + index * Decoder::kBytes, grid, row,
                                    decoded);
      if constexpr (Layout.levels && !kStoresIndices<Decoder>) {
        levels.replace_by_places(decoded.codes[row]);
      }
    }
    for (int group = 0; group < kGroups; ++group) {
      store_group<Decoder, Layout>(decoded, group,
                                   panel + Layout.group_at(block * kGroups + group));
    }
  }
}

/// Exchanges the bits of `mask` with those `distance` above them.
LODE_INLINE Words swap_bits(Words x, uint32_t mask, int distance) {
  const Words difference = (x ^ x >> distance) & mask;
  return x ^ difference ^ difference << distance;
}

/// Q2_0, the type of most routed experts, is packed without being decoded: a word of the file
/// becomes a word of the panel when its 4×4 two-bit codes are transposed.
void pack_full_q2_0(const Matrix& rows, std::byte* panel) {
  using Decoder = types::Q2_0;
  constexpr PanelLayout kLayout = panel_layout<Decoder>(Storage::kBlocks);
  const int blocks = rows.columns / Decoder::kWeights;
  const size_t stride = static_cast<size_t>(blocks) * Decoder::kBytes;
  for (int block = 0; block < blocks; ++block) {
    for (int row = 0; row < kPanelRows; row += kLanes) {
      prefetch_next_panel<Decoder>(rows, block, row, kLanes);
      const std::byte* const first = rows.data + row * stride + block * Decoder::kBytes;
      Words heads[4];
      Words codes[4];
      load_transposed(first, stride, heads);
      load_transposed(first + 2, stride, codes);
      LODE_UNROLL
      for (int i = 0; i < 4; ++i) {
        std::byte* const group = panel + kLayout.group_at(2 * block + i / 2);
        store(group + i % 2 * kWordBytes + 4 * row,
              swap_bits(swap_bits(codes[i], 0x00CC00CC, 6), 0x0000F0F0, 12));
        store_heads<kLayout>(heads[0], row, group);
      }
    }
  }
}

/// Codes are decoded well before they are read, as a load cannot take its bytes from many recent
/// stores.
template <class Decoder>
[[gnu::noinline]] void widen_blocks(const uint8_t* block, int blocks, float* __restrict out) {
  constexpr int kBatch = 1024 / Decoder::kWeights;
  const uint32_t* const grid = grid_words(Decoder::kGrid).data();
  std::byte levels[16];
  write_levels<Decoder>(levels);
  for (; blocks > 0; blocks -= kBatch) {
    const int count = std::min(blocks, kBatch);
    alignas(64) uint8_t codes[kBatch][Decoder::kWeights];
    prefetch(block, 4096, count * Decoder::kBytes);
    for (int i = 0; i < count; ++i) {
      decode_codes<Decoder, 128>(block + i * Decoder::kBytes, grid, codes[i]);
    }
    for (int i = 0; i < count; ++i, block += Decoder::kBytes) {
      LODE_UNROLL
      for (int first = 0; first < Decoder::kWeights; first += Decoder::kRun) {
        const float scale = Decoder::scale(block, first / 16);
        for (int j = first; j < first + Decoder::kRun; j += kLanes, out += kLanes) {
          Ints stored = load_bytes(codes[i] + j);
          if constexpr (kStoresIndices<Decoder>)
            stored = as<Ints>(look_up(levels, as<Words>(stored))) & 255;
          Floats weights = scale * to_floats(stored - 128);
          if constexpr (Decoder::kHasOffset) weights += Decoder::offset(block, first / 16);
          store(out, weights);
        }
      }
    }
  }
}

}  // namespace

void pack(const Matrix& rows, Storage storage, std::byte* panel) {
  if (rows.type == WeightType::Q2_0 && rows.rows == kPanelRows) return pack_full_q2_0(rows, panel);
  with_decoder(rows.type, [&]<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) {
      const auto pack_as = storage == Storage::kPanels
                               ? pack_blocks<Decoder, panel_layout<Decoder>(Storage::kPanels)>
                               : pack_blocks<Decoder, panel_layout<Decoder>(Storage::kBlocks)>;
      pack_as(rows, panel);
    }
  });
}

void widen_row(const Matrix& matrix, int row, float* out) {
  const uint8_t* const bytes = bytes_of(matrix.row(row));
  with_decoder(matrix.type, [&]<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) {
      widen_blocks<Decoder>(bytes, matrix.columns / Decoder::kWeights, out);
    } else {
      for (int i = 0; i < matrix.columns; ++i) out[i] = Decoder::value(bytes, i);
    }
  });
}

LODE_END_KERNELS
