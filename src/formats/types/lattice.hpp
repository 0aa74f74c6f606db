#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Negates the bytes whose top bit is set in `signs`. No byte is 0.
LODE_SHARED uint32_t negate(uint32_t bytes, uint32_t signs) {
#ifdef __CUDA_ARCH__
  const uint32_t marked = permute_bytes(signs, 0, 0xBA98);  // these selectors copy the top bit
#else
  const uint32_t marked = (signs >> 7 & 0x01010101) * 255;
#endif
  return (bytes & ~marked) | ((0x01010100 - bytes) & marked);
}

/// Seven stored signs, and above them the eighth, which makes the number of minus signs even.
LODE_SHARED uint32_t with_parity(uint32_t signs) {
  signs &= 127;
#ifdef __CUDA_ARCH__
  return signs | __popc(signs) << 7;
#else
  return signs | static_cast<uint32_t>(__builtin_parity(signs)) << 7;
#endif
}

/// The IQ2 and IQ3 types, whose magnitudes are points of a grid. A block starts with a factor d,
/// and a run's scale is d · kScaleUnit · (2 level + 1). `Self` says where the rest lies:
///
///   point(block, group, i)    the `group`-th 32 weights' point i, of kPointWeights magnitudes
///   signs(block, group, i)    the signs of their i-th eight, of which kSignBits are stored
///   level(block, run)         of the `run`-th 16 weights
template <class Self, WeightType Type, int Bytes, int PointWeights, int PointBits, int SignBits>
struct Lattice : Block<Type, 256, Bytes> {
  static constexpr int kPointWeights = PointWeights;
  static constexpr int kPointBits = PointBits;
  static constexpr int kSignBits = SignBits;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const auto four = [&](int index) {
      constexpr int kWords = PointWeights / 4;
      const uint32_t signs = Self::signs(block, group, index / 2) >> 4 * (index % 2) & 15;
      return negate(grid[kWords * Self::point(block, group, index / kWords) + index % kWords],
                    signs * 0x10204080);
    };
    return {four(quad), four(quad + 4)};
  }

  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return scaled_byte(Lattice::f16(block) * Self::kScaleUnit, 2 * Self::level(block, run) + 1, 0,
                       0);
  }

  LODE_SHARED static uint32_t nibble(const uint8_t* bytes, int index) {
    return bytes[index / 2] >> 4 * (index % 2) & 15;
  }
};

}  // namespace lode::types
