// Gyro's trellis types, after version 1.1 of AgentionAI's specification.
//
// A block is a scale (2 bytes) and a ring of Steps · StepBits bits. Each step reads a state of 15
// bits from the ring, whose hash names one or two points of a codebook. A point is two weights.
//
// They have no decoder as in block.hpp, since only routed experts take them: the GPU has a patch of
// its own for them, and the CPU recodes them as Q8_0 (formats/recode.hpp).
#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

inline constexpr int kTrellisStateBits = 15;
inline constexpr int kTrellisPoints = 2048;
/// The fast backends round the codebook to multiples of this, which makes its numbers int8 codes.
inline constexpr float kTrellisUnit = 0x1p-5F;

template <WeightType Type, int Steps, int StepBits>
struct Trellis : Block<Type, 128, 2 + Steps * StepBits / 8> {
  static constexpr int kSteps = Steps;
  static constexpr int kStepBits = StepBits;
  static constexpr int kStepPoints = 64 / Steps;
  static constexpr int kRingBytes = Steps * StepBits / 8;

  /// The ring's bits count from the lowest of byte 0. TQ2_T stores its bytes in reverse.
  LODE_SHARED static uint32_t ring_byte(const uint8_t* block, int index) {
    index %= kRingBytes;
    return block[2 + (Type == WeightType::TQ2_T ? kRingBytes - 1 - index : index)];
  }

  /// Where in the ring a step's state begins.
  LODE_SHARED static constexpr int first_bit(int step) { return (Steps - 1 - step) * StepBits; }

  /// The ring from a step's state upward, as far as `point` reads it.
  LODE_SHARED static uint32_t window(const uint8_t* block, int step) {
    const int byte = first_bit(step) / 8;
    const uint32_t bytes =
        ring_byte(block, byte) | ring_byte(block, byte + 1) << 8 | ring_byte(block, byte + 2) << 16;
    return bytes >> first_bit(step) % 8;
  }

  /// The number of a step's first (0) or second (1) point.
  LODE_SHARED static uint32_t point(uint32_t window, int which) {
    const uint32_t hash = (window & ((1U << kTrellisStateBits) - 1)) * 0x9E3779B1U;
    return hash >> (which == 0 ? 21 : 10) & (kTrellisPoints - 1);
  }
};

using TQ2_T = Trellis<WeightType::TQ2_T, 32, 8>;
using TQK4 = Trellis<WeightType::TQK4, 32, 4>;
using TQK5 = Trellis<WeightType::TQK5, 32, 5>;
using TQK6 = Trellis<WeightType::TQK6, 32, 6>;
using TQK7 = Trellis<WeightType::TQK7, 32, 7>;
using TQP5 = Trellis<WeightType::TQP5, 64, 5>;
using TQP6 = Trellis<WeightType::TQP6, 64, 6>;
using TQP7 = Trellis<WeightType::TQP7, 64, 7>;

}  // namespace lode::types
