// What a quantised weight type is, and the pieces that the decoders share.
//
// A decoder turns a block into small integers and scales: a weight is
// `scale * (code - kZero) + offset`. It compiles for the host and for the GPU, where the four lanes
// that share a row of a tensor-core tile each call it with their own `quad`.
//
//   kType, kWeights, kBytes   the type, and the size of a block
//   codes(block, group, quad, grid)
//                             of the `group`-th 32 weights, numbers 4 quad … 4 quad + 3 and the
//                             four that stand 16 further on
//   scale(block, run)         of the `run`-th 16 weights
//   offset(block, run)        only where kHasOffset
//   kCodeBits                 if not 0, the codes have this many bits each and fill one end of the
//                             block, which `scale` and `offset` never read
//   level_nibbles(block, group, quad), Levels
//                             only where those bits name one of sixteen levels (levels.hpp)
//
// The block layouts are those of ggml (MIT licence).
#pragma once

#include "base/portable.hpp"
#include "formats/types/floats.hpp"
#include "formats/weight_type.hpp"

namespace lode::types {

/// Twice four int8 codes, the first in the lowest byte.
struct Codes {
  uint32_t low, high;
};

/// The lookup tables of grids.hpp.
enum class Grid : uint8_t { kNone, kIq1, kIq2Xxs, kIq2Xs, kIq2S, kIq3Xxs, kIq3S };

/// Byte i of the result is the byte of `b ‖ a` that nibble i of `selector` names, from 0 to 7.
LODE_SHARED uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
#ifdef __CUDA_ARCH__
  uint32_t result;  // __byte_perm would mask the selector once more
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(selector));
  return result;
#else
  const uint64_t both = uint64_t{b} << 32 | a;
  const auto byte = [&](int i) {
    return static_cast<uint32_t>(both >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  };
  return byte(0) | byte(1) | byte(2) | byte(3);
#endif
}

/// `upper`'s codes above the `bits` bits of `lower`'s.
LODE_SHARED Codes stack(Codes lower, Codes upper, int bits) {
  return {lower.low | upper.low << bits, lower.high | upper.high << bits};
}

/// The four low bits, one in each byte.
LODE_SHARED uint32_t spread_bits(uint32_t bits) { return (bits & 15) * 0x00204081 & 0x01010101; }

/// Bits 4 quad … 4 quad + 3 of each half of a word that has one bit for each weight of a group.
LODE_SHARED Codes bit_plane(uint32_t word, int quad) {
  word >>= 4 * quad;
  return {spread_bits(word), spread_bits(word >> 16)};
}

/// d · (byte `index` of `word` - bias), for a d of at most 11 significant bits.
LODE_SHARED float scaled_byte(float d, uint32_t word, int index, int bias) {
#ifdef __CUDA_ARCH__
  // Conversions are slow on a GPU. The byte is set into the significand of 2^15 instead, and both
  // products are exact.
  const float lifted = bits_as<float>(permute_bytes(word, 0x47000000, 0x7404 | index << 4));
  return fmaf(d, lifted, d * static_cast<float>(-32768 - bias));
#else
  return d * static_cast<float>(static_cast<int>(word >> 8 * index & 255) - bias);
#endif
}

template <WeightType Type, int Weights, int Bytes>
struct Block {
  static constexpr WeightType kType = Type;
  static constexpr int kWeights = Weights;
  static constexpr int kBytes = Bytes;
  static constexpr int kZero = 0;
  static constexpr int kRun = 32;  // weights that share a scale and an offset: 16 or 32
  static constexpr bool kHasOffset = false;
  static constexpr Grid kGrid = Grid::kNone;
  static constexpr int kCodeBits = 0;
  static constexpr bool kCodesFirst = false;  // which end they fill

  LODE_SHARED static uint32_t u16(const uint8_t* at) { return load<uint16_t>(at); }
  LODE_SHARED static float f16(const uint8_t* at) { return f16_to_float(load<uint16_t>(at)); }

  /// A block is aligned only as well as its size is, and a GPU cannot load across that.
  LODE_SHARED static uint32_t u32(const uint8_t* at) {
#ifdef __CUDA_ARCH__
    if constexpr (Bytes % 4 != 0) return permute_bytes(u16(at), u16(at + 2), 0x5410);
#endif
    return load<uint32_t>(at);
  }

  /// The fields of `mask`'s width that start at bit `shift` of each byte that a quad reads.
  LODE_SHARED static Codes fields(const uint8_t* bytes, int quad, int shift, uint32_t mask) {
    mask *= 0x01010101;
    return {u32(bytes + 4 * quad) >> shift & mask, u32(bytes + 16 + 4 * quad) >> shift & mask};
  }

  /// Sixteen bytes whose low nibbles are the first half of a group, and the high ones the second.
  LODE_SHARED static Codes nibbles(const uint8_t* bytes, int quad) {
    const uint32_t word = u32(bytes + 4 * quad);
    return {word & 0x0F0F0F0F, word >> 4 & 0x0F0F0F0F};
  }
};

}  // namespace lode::types
