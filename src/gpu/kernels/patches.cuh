// How weights lie on the card. A patch is 16 rows by a few groups, arranged so that a lane reads
// its part of the tensor cores' operands with wide loads and unpacks it with a shift and a mask.
//
// Each kind of patch is written by `fill`, for which a whole warp reads the rows of the file.
#pragma once

#include "formats/decoders.hpp"
#include "gpu/kernels/basics.cuh"

namespace lode::gpu {

/// `Count` words for each lane, in pieces as wide as a load can be.
template <int Count>
struct LaneWords {
  static constexpr int kPiece = Count % 4 == 0 ? 4 : Count % 2 == 0 ? 2 : 1;
  static constexpr int kBytes = Count * kLanes * static_cast<int>(sizeof(uint32_t));
  using Piece = Pack<uint32_t, kPiece>;

  Piece pieces[Count / kPiece];

  LODE_DEVICE static LaneWords read(const uint8_t* from) {
    LaneWords words;
#pragma unroll
    for (int i = 0; i < Count / kPiece; ++i)
      words.pieces[i] = reinterpret_cast<const Piece*>(from)[i * kLanes + lane()];
    return words;
  }
  LODE_DEVICE void write(uint8_t* to) const {
#pragma unroll
    for (int i = 0; i < Count / kPiece; ++i)
      reinterpret_cast<Piece*>(to)[i * kLanes + lane()] = pieces[i];
  }

  LODE_DEVICE uint32_t& operator[](int i) { return pieces[i / kPiece][i % kPiece]; }
  LODE_DEVICE uint32_t operator[](int i) const { return pieces[i / kPiece][i % kPiece]; }
};

/// The weights of a file that one patch is made of.
template <class Decoder>
struct PatchSource {
  const Table& table;
  int first_row, first_group;

  /// The block that holds a weight of the patch, or null past the matrix's edge.
  LODE_DEVICE const uint8_t* block(int row, int column) const {
    row += first_row;
    column += first_group * kGroup;
    if (row >= table.rows || column >= table.groups * kGroup) return nullptr;
    return element(table.data, row, table.row_bytes, column / Decoder::kWeights * Decoder::kBytes);
  }
};

/// Two operands of the tensor cores.
struct Operands {
  Words4 of[2];

  LODE_DEVICE uint32_t& operator[](int i) { return of[i / 4][i % 4]; }
};

/// A patch of a quantised type, for products with int8.
///
/// First come the codes of each pair of groups. Every byte of a lane's words belongs to a stream of
/// bits, which holds that byte of its eight operand words in turn. Then comes the rest of each
/// row's blocks. Types without kCodeBits are all rest, and go through their decoder.
template <Quantised Decoder>
class IntegerPatch {
 public:
  static constexpr int kGroups = patch_groups(Decoder::kWeights, true);
  static constexpr int kBytes = kTileRows * kGroups * kGroup / Decoder::kWeights * Decoder::kBytes;

 private:
  static constexpr int kBits = Decoder::kCodeBits;
  static constexpr int kBlockGroups = Decoder::kWeights / kGroup;
  static constexpr int kRowBlocks = kGroups / kBlockGroups;
  static constexpr int kCodeBytes = Decoder::kWeights * kBits / 8;  // of a block
  static constexpr int kRestBytes = Decoder::kBytes - kCodeBytes;
  static constexpr int kRestStart = Decoder::kCodesFirst ? kCodeBytes : 0;
  static constexpr int kRestsAt = kTileRows * kRowBlocks * kCodeBytes;
  static constexpr bool kLevels = requires { &Decoder::level_nibbles; };

  // Codes with a zero point are stored less that, negated if their range needs it, and unpacked to
  // the top of their byte. That makes them signed numbers at no cost.
  static constexpr bool kSigned = kBits != 0 && Decoder::kZero != 0;
  static constexpr bool kNegated = kSigned && 2 * Decoder::kZero < 1 << kBits;
  static constexpr int kLead = kSigned ? 0 : 8 - kBits;  // the bits of a byte above its code

 public:
  /// What sums of the unpacked codes must be multiplied by.
  static constexpr float kUnit = kSigned ? (kNegated ? -1.0F : 1.0F) / (256 >> kBits) : 1.0F;

  LODE_DEVICE static Operands codes(const uint8_t* patch, int pair, const uint32_t* grid) {
    Operands codes;
    if constexpr (kBits == 0) {
      for_each_half(codes, [&](int row, int group) {
        group += 2 * pair;
        return centred(
            Decoder::codes(block(patch, row, group), group % kBlockGroups, tile_quad(), grid));
      });
    } else {
      const auto words = LaneWords<kBits>::read(patch + pair * LaneWords<kBits>::kBytes);
      if constexpr (kLevels) {
        for_each_half(codes, [&](int row, int group) {
          return types::iq4_levels_in_turn(words[2 * group + row]);
        });
      } else {
#pragma unroll
        for (int i = 0; i < 8; ++i) codes[i] = 0;
        for_each_field([&](int operand, int at, int word, int from, int count) {
          codes[operand] |= move_bits(words[word], from, at, count);
        });
      }
    }
    return codes;
  }

  /// Of the lane's upper (0) or lower (1) row.
  LODE_DEVICE static float scale(const uint8_t* patch, int row, unsigned group, int run) {
    return Decoder::scale(block(patch, row, group), group % kBlockGroups * 2 + run);
  }
  LODE_DEVICE static float offset(const uint8_t* patch, int row, unsigned group, int run) {
    return Decoder::offset(block(patch, row, group), group % kBlockGroups * 2 + run);
  }

  LODE_DEVICE static void fill(uint8_t* patch, const PatchSource<Decoder>& source) {
    if constexpr (kBits != 0) {
#pragma unroll 1
      for (int pair = 0; pair < kGroups / 2; ++pair)
        pack_pair(source, pair).write(patch + pair * LaneWords<kBits>::kBytes);
    }
#pragma unroll 1
    for (int at = 2 * lane(); at < kBytes - kRestsAt; at += 2 * kLanes) {
      const int index = at / kRestBytes;
      const uint8_t* from =
          source.block(index / kRowBlocks, index % kRowBlocks * Decoder::kWeights);
      store<uint16_t>(patch + kRestsAt + at,
                      from != nullptr ? load<uint16_t>(from + kRestStart + at % kRestBytes) : 0);
    }
  }

 private:
  /// Where a group's block would start if its codes had stayed with it.
  LODE_DEVICE static const uint8_t* block(const uint8_t* patch, int row, unsigned group) {
    const int index = (tile_line() + 8 * row) * kRowBlocks + group / kBlockGroups;
    return patch + (kRestsAt - kRestStart + index * kRestBytes);
  }

  /// Fills a pair's operands with `make(row, group)`.
  template <class Make>
  LODE_DEVICE static void for_each_half(Operands& codes, Make&& make) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const types::Codes own = make(i % 2, i / 2);
      codes.of[i / 2][i % 2] = own.low;
      codes.of[i / 2][i % 2 + 2] = own.high;
    }
  }

  /// Calls `visit(operand, at, word, from, count)`: the `count` bits at `from` in each byte of a
  /// stored word are those at `at` in an operand word. Places count from the top of a byte.
  template <class Visit>
  LODE_DEVICE static void for_each_field(Visit&& visit) {
#pragma unroll
    for (int operand = 0; operand < 8; ++operand) {
      const int first = operand * kBits;
      const int count = lesser(kBits, 8 - first % 8);
      visit(operand, kLead, first / 8, first % 8, count);
      if (count < kBits) visit(operand, kLead + count, first / 8 + 1, 0, kBits - count);
    }
  }

  LODE_DEVICE static uint32_t move_bits(uint32_t word, int from, int to, int count) {
    const uint32_t moved = from >= to ? word << (from - to) : word >> (to - from);
    return moved & (((1U << count) - 1) << (8 - to - count)) * 0x01010101;
  }

  /// Each code less the zero point, or with kNegated the zero point less each code.
  LODE_DEVICE static types::Codes centred(types::Codes codes) {
    if constexpr (Decoder::kZero == 0) return codes;
    const auto difference = [](uint32_t word) {
      constexpr uint32_t kZeros = Decoder::kZero * 0x01010101;
      constexpr uint32_t kTops = 0x80808080;  // keep borrows within their bytes
      return (kNegated ? (kZeros | kTops) - word : (word | kTops) - kZeros) ^ kTops;
    };
    return {difference(codes.low), difference(codes.high)};
  }

  LODE_DEVICE static auto pack_pair(const PatchSource<Decoder>& source, int pair) {
    const auto from = [&](int row, int group) {
      return source.block(tile_line() + 8 * row, (2 * pair + group) * kGroup);
    };
    const auto in_block = [&](int group) { return (2 * pair + group) % kBlockGroups; };
    LaneWords<kBits> words = {};
    if constexpr (kLevels) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint8_t* own = from(i % 2, i / 2);
        if (own == nullptr) continue;
        const uint32_t nibbles = Decoder::level_nibbles(own, in_block(i / 2), tile_quad());
#pragma unroll
        for (int n = 0; n < 8; ++n)
          words[i] |= (nibbles >> (8 * (n % 4) + 4 * (n / 4)) & 15) << 4 * n;
      }
    } else {
      Operands codes;
      for_each_half(codes, [&](int row, int group) {
        const uint8_t* own = from(row, group);
        return own != nullptr ? centred(Decoder::codes(own, in_block(group), tile_quad(), nullptr))
                              : types::Codes{};
      });
      for_each_field([&](int operand, int at, int word, int to, int count) {
        words[word] |= move_bits(codes[operand], at - kLead + 8 - kBits, to, count);
      });
    }
    return words;
  }
};

/// A patch of one group, for products with SplitGroups. Its weights are operands of bfloat16, one
/// for each half of the group.
///
/// BF16 and F16 keep their bits. F32 is stored as the sum of two bfloat16 numbers. Q8_0 keeps its
/// codes, which bfloat16 holds exactly, and after them the rows' scales.
template <class Decoder>
class SplitPatch {
 public:
  static constexpr int kGroups = 1;
  static constexpr int kBytes = kTileRows * kGroup / Decoder::kWeights * Decoder::kBytes;
  static constexpr bool kScaled = Quantised<Decoder>;
  static constexpr bool kHasLow =
      Decoder::kType == WeightType::F16 || Decoder::kType == WeightType::F32;

  struct Weights {
    Operands high, low;
  };

  LODE_DEVICE static Weights weights(const uint8_t* patch) {
    const Words words = Words::read(patch);
    Weights out = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (kScaled) {
        // Both numbers have the exponent of 128, and so their difference is the code.
        const uint32_t codes = words[i / 2] >> 8 * (i % 2);
        out.high[i] =
            subtract_bf16((codes & 0x007F007F) | 0x43004300, (codes & 0x00800080) | 0x43004300);
      } else if constexpr (Decoder::kType == WeightType::F16) {
        const Words2 parts = split(f16_to_float(words[i] & 0xFFFF), f16_to_float(words[i] >> 16));
        out.high[i] = parts[0];
        out.low[i] = parts[1];
      } else {
        out.high[i] = words[i];
        if constexpr (kHasLow) out.low[i] = words[8 + i];
      }
    }
    return out;
  }

  /// With kScaled, of the lane's upper (0) or lower (1) row.
  LODE_DEVICE static float scale(const uint8_t* patch, int row) {
    return Decoder::scale(patch + scale_at(tile_line() + 8 * row), 0);
  }

  LODE_DEVICE static void fill(uint8_t* patch, const PatchSource<Decoder>& source) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = i / 2 * 8 + 2 * tile_quad();
      const uint8_t* from = source.block(tile_line() + i % 2 * 8, column);
      if (from == nullptr) continue;
      if constexpr (kScaled) {
        words[i / 2] |= (from[2 + column] | uint32_t{from[3 + column]} << 16) << 8 * (i % 2);
      } else if constexpr (Decoder::kType == WeightType::F32) {
        const Words2 parts = split(Decoder::value(from, 0), Decoder::value(from, 1));
        words[i] = parts[0];
        words[8 + i] = parts[1];
      } else {
        words[i] = load<uint32_t>(from);
      }
    }
    words.write(patch);
    if (kScaled && lane() < kTileRows) {
      const uint8_t* from = source.block(lane(), 0);
      store<uint16_t>(patch + scale_at(lane()), from != nullptr ? load<uint16_t>(from) : 0);
    }
  }

 private:
  static_assert(!kScaled || Decoder::kType == WeightType::Q8_0);
  using Words = LaneWords<kBytes / LaneWords<1>::kBytes>;

  LODE_DEVICE static int scale_at(int row) { return Words::kBytes + 2 * row; }
};

/// Calls `action` with the patch of a matrix that takes SplitGroups.
template <class Action>
LODE_DEVICE void with_split_patch(WeightType type, Action&& action) {
  if (type == WeightType::BF16) return action(SplitPatch<types::BF16>{});
  if (type == WeightType::Q8_0) return action(SplitPatch<types::Q8_0>{});
  if (type == WeightType::F32) return action(SplitPatch<types::F32>{});
  return action(SplitPatch<types::F16>{});
}

/// Calls `action` with the patch of any matrix.
template <class Action>
LODE_DEVICE void with_patch(const DeviceMatrix& matrix, Action&& action) {
  if (!matrix.takes_codes) return with_split_patch(matrix.type, action);
  with_decoder(matrix.type, [&]<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) action(IntegerPatch<Decoder>{});
  });
}

}  // namespace lode::gpu
