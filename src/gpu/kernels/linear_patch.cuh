#pragma once

#include "gpu/kernels/patch_parts.cuh"

namespace lode::gpu {

/// A patch of a quantised type that is no Lattice.
///
/// First come the codes of each pair of groups. Every byte of a lane's words belongs to a stream of
/// bits, which holds that byte of its eight operand words in turn. Then comes the rest of each
/// row's blocks. Types without kCodeBits are all rest, and go through their decoder.
template <Quantised Decoder>
class LinearPatch : public IntegerPatch<Decoder> {
  using Base = IntegerPatch<Decoder>;
  static constexpr int kBits = Decoder::kCodeBits;
  static constexpr int kBlockGroups = Decoder::kWeights / kGroup;
  static constexpr int kRowBlocks = Base::kGroups / kBlockGroups;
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
          return Decoder::Levels::in_turn(words[2 * group + row]);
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
      for (int pair = 0; pair < Base::kGroups / 2; ++pair)
        pack_pair(source, pair).write(patch + pair * LaneWords<kBits>::kBytes);
    }
#pragma unroll 1
    for (int at = 2 * lane(); at < Base::kBytes - kRestsAt; at += 2 * kLanes) {
      const int index = at / kRestBytes;
      const uint8_t* from =
          source.block(index / kRowBlocks, index % kRowBlocks * Decoder::kWeights);
      store<uint16_t>(patch + kRestsAt + at,
                      from != nullptr ? load<uint16_t>(from + kRestStart + at % kRestBytes) : 0);
    }
  }

 protected:
  /// Where a group's block would start if its codes had stayed with it.
  LODE_DEVICE static const uint8_t* block(const uint8_t* patch, int row, unsigned group) {
    const int index = (tile_line() + 8 * row) * kRowBlocks + group / kBlockGroups;
    return patch + (kRestsAt - kRestStart + index * kRestBytes);
  }

 private:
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

}  // namespace lode::gpu
