#pragma once

#include "gpu/kernels/patch_parts.cuh"

namespace lode::gpu {

/// A patch of one group, for products with SplitGroups. Its weights are operands of bfloat16, one
/// for each half of the group.
///
/// BF16 and F16 keep their bits. F32 is stored as the sum of two bfloat16 numbers. Q8_0 keeps its
/// codes, which bfloat16 holds exactly, and after them the rows' scales.
template <class Decoder>
class SplitPatch {
 public:
  static constexpr bool kTakesCodes = false;
  static constexpr float kUnit = 1;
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

}  // namespace lode::gpu
