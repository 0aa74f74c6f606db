// The file's blocks, decoded in registers.
//
// A strip is four consecutive groups of each of kStripRows rows. Every four lanes follow one row,
// and each of those one group, so a lane's sum is one of the chains of ops/expert_order.hpp.
#pragma once

#include "cpu/kernels/simd.hpp"
#include "formats/decoders.hpp"

LODE_BEGIN_KERNELS

inline constexpr int kStripRows = kLanes / 4;
inline constexpr int kStripGroups = 4;

/// The same bytes of kStripRows rows.
struct StripBytes {
  const std::byte* first;
  size_t stride;

  /// Each row's 16 bytes from `offset`.
  LODE_INLINE Words chunk(int offset) const { return load_quarters(first + offset, stride); }

  /// Four words for each group. Those of a row's groups are `apart` bytes from each other.
  LODE_INLINE void words(int offset, int apart, Words* out) const {
    transpose({chunk(offset), chunk(offset + apart), chunk(offset + 2 * apart),
               chunk(offset + 3 * apart)},
              out);
  }
};

/// A weight is `scale * (code - kZero) + offset`, with an unsigned code of kBits bits.
template <class Decoder>
struct Strip {
  static constexpr int kRuns = kGroup / Decoder::kRun;
  static constexpr int kBits = 8;
  static constexpr int kZero = 128;

  Words codes[kSteps];
  Floats scales[kRuns];
  Floats offsets[kRuns];

  /// Strip `half` of a patch.
  LODE_INLINE Strip(const StripBytes& patch, int half, const uint32_t* grid)
      : codes{}, scales{}, offsets{} {
    constexpr int kGroups = Decoder::kWeights / kGroup;
    constexpr uint32_t kMove = (128 - Decoder::kZero) * 0x01010101U;
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      const int group = 4 * half + lane % 4;
      const auto* block = reinterpret_cast<const uint8_t*>(patch.first) + lane / 4 * patch.stride +
                          group / kGroups * Decoder::kBytes;
#pragma GCC unroll 1
      for (int quad = 0; quad < 4; ++quad) {
        const types::Codes both = Decoder::codes(block, group % kGroups, quad, grid);
        codes[quad][lane] = Decoder::kZero == 0 ? both.low ^ kMove : both.low + kMove;
        codes[quad + 4][lane] = Decoder::kZero == 0 ? both.high ^ kMove : both.high + kMove;
      }
      for (int run = 0; run < kRuns; ++run) {
        scales[run][lane] = Decoder::scale(block, group % kGroups * 2 + run);
        if constexpr (Decoder::kHasOffset)
          offsets[run][lane] = Decoder::offset(block, group % kGroups * 2 + run);
      }
    }
  }
};

LODE_END_KERNELS
