#pragma once

#include "gpu/kernels/patch_parts.cuh"

namespace lode::gpu {

/// A patch of a Trellis type, which is one block of each row. It holds the rings word by word, and
/// then the scales. Rows that a lane shares lie side by side.
template <class Trellis>
class TrellisPatch : public IntegerPatch<Trellis> {
  static constexpr int kRingWords = Trellis::kRingBytes / 4;
  static constexpr int kWordBytes = 4 * kTileRows;
  static constexpr int kScalesAt = kRingWords * kWordBytes;
  /// The steps that make an operand word, and how far the ring moves on for those.
  static constexpr int kSteps = 2 / Trellis::kStepPoints;
  static constexpr int kBits = kSteps * Trellis::kStepBits;

 public:
  static constexpr float kUnit = types::kTrellisUnit;

  LODE_DEVICE static Operands codes(const uint8_t* patch, int pair, const uint32_t* grid) {
    Operands codes = pair == 0 ? windows<0>(patch) : windows<1>(patch);
    const auto* points = reinterpret_cast<const uint16_t*>(grid);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t first = Trellis::point(codes[i] >> (kBits - Trellis::kStepBits), 0);
      const uint32_t second = Trellis::point(codes[i], Trellis::kStepPoints - 1);
      codes[i] = points[first] + points[second] * 0x10000U;
    }
    return codes;
  }

  /// Of the lane's upper (0) or lower (1) row.
  LODE_DEVICE static float scale(const uint8_t* patch, int row, unsigned /*group*/, int /*run*/) {
    const auto both = load<uint32_t>(patch + kScalesAt + 4 * tile_line());
    return f16_to_float(static_cast<uint16_t>(both >> 16 * row));
  }

  LODE_DEVICE static void fill(uint8_t* patch, const PatchSource<Trellis>& source) {
    const int place = lane() % kTileRows;
    const uint8_t* block = source.block(place / 2 + place % 2 * 8, 0);
#pragma unroll 1
    for (int index = lane() / kTileRows; index < kRingWords; index += kLanes / kTileRows) {
      uint32_t word = 0;
      for (int i = 0; block != nullptr && i < 4; ++i)
        word |= Trellis::ring_byte(block, 4 * index + i) << 8 * i;
      store(patch + index * kWordBytes + 4 * place, word);
    }
    if (lane() < kTileRows)
      store<uint16_t>(patch + kScalesAt + 2 * place, block != nullptr ? Trellis::u16(block) : 0);
  }

 private:
  LODE_DEVICE static uint32_t bits_from(uint32_t low, uint32_t high, unsigned first) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> first % 32);
  }

  /// For each operand word of a pair of groups, the ring from its last step's state upward. A lane
  /// first shifts the ring by its own place, which leaves only constant shifts.
  template <int Pair>
  LODE_DEVICE static Operands windows(const uint8_t* patch) {
    constexpr int kStart = Trellis::first_bit((Pair + 1) * Trellis::kSteps / 2 - 1);
    constexpr int kWords = (kStart % 32 + 12 * kBits) / 32 + 2;
    const unsigned own = (3 - tile_quad()) * kBits;
    const int skipped = 3 * kBits < 32 ? 0 : own / 32;
    Words2 ring[kWords + 1];
#pragma unroll
    for (int i = 0; i <= kWords; ++i) {
      const int index = (kStart / 32 + i) % kRingWords;
      const int step = index + 1 < kRingWords ? 1 : -index;
      ring[i] = load<Words2>(patch + (index + skipped * step) * kWordBytes + 8 * tile_line());
    }

    Operands windows;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto word = [&](int at) {
        return bits_from(ring[at][i % 2], ring[at + 1][i % 2], own);
      };
      const int first = kStart % 32 + (3 - i / 2) * 4 * kBits;
      const int end = first % 32 + kBits - Trellis::kStepBits + types::kTrellisStateBits;
      windows[i] = bits_from(word(first / 32), end > 32 ? word(first / 32 + 1) : 0, first);
    }
    return windows;
  }
};

}  // namespace lode::gpu
