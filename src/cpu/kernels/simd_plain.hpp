// The SIMD layer for any processor, and what each level must supply.
#pragma once

#include <cmath>
#include <cstring>

#include "cpu/kernels/level.hpp"
#include "formats/types/floats.hpp"

LODE_BEGIN_KERNELS

inline constexpr int kLanes = 4;
/// How many registers a kernel may spend on running sums.
inline constexpr int kAccumulators = 12;

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

/// a b + c, fused where the level can.
LODE_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

/// The same, fused at any cost.
LODE_INLINE Floats fused(Floats a, Floats b, Floats c) {
  for (int i = 0; i < kLanes; ++i) c[i] = std::fma(a[i], b[i], c[i]);
  return c;
}

/// Both give `b` if either is NaN.
LODE_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
LODE_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }

/// Ties go to even. Magnitudes from 2^22 up, and NaN, give some integer.
LODE_INLINE Ints to_nearest(Floats x) {
  return reinterpret_cast<Ints>(reinterpret_cast<Words>(x + 0x1.8p23F) - 0x4B400000);
}

/// Each of kLanes 16-bit values in a lane, with zeros above it.
LODE_INLINE Words load_shorts(const void* at) {
  uint16_t shorts[kLanes];
  std::memcpy(shorts, at, sizeof shorts);
  return Words{shorts[0], shorts[1], shorts[2], shorts[3]};
}

/// The same for bytes.
LODE_INLINE Ints load_bytes(const uint8_t* at) { return Ints{at[0], at[1], at[2], at[3]}; }

/// The float16 in each lane's low 16 bits.
LODE_INLINE Floats low_halves(Words halves) {
  const Words rest = (halves & 0x7FFF) << 13;
  const Words finite = reinterpret_cast<Words>(reinterpret_cast<Floats>(rest) * 0x1p112F);
  const Words magnitude = rest >= 0x7C00 << 13 ? rest | 0x7F800000 : finite;
  return reinterpret_cast<Floats>(magnitude | (halves & 0x8000) << 16);
}

/// From and to float16.
LODE_INLINE Floats load_halves(const void* at) { return low_halves(load_shorts(at)); }

LODE_INLINE void store_halves(void* at, Floats values) {
  uint16_t halves[kLanes];
  for (int i = 0; i < kLanes; ++i) halves[i] = float_to_f16(values[i]);
  std::memcpy(at, halves, sizeof halves);
}

/// Stores 16 integers from -127 to 127 as bytes, and returns their sum.
LODE_INLINE int store_codes(int8_t* at, const Ints (&codes)[16 / kLanes]) {
  int sum = 0;
  for (int i = 0; i < 16; ++i) sum += at[i] = static_cast<int8_t>(codes[i / kLanes][i % kLanes]);
  return sum;
}

/// Fills each 16 bytes of a register from an address of its own, `stride` apart.
LODE_INLINE Words load_quarters(const std::byte* first, size_t /*stride*/) {
  Words words;
  std::memcpy(&words, first, sizeof words);
  return words;
}

/// Fills them all from one address.
LODE_INLINE Words load_repeated(const std::byte* at) { return load_quarters(at, 0); }

/// Interleave the first or the last two lanes of each four.
LODE_INLINE Words zip_low(Words a, Words b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); }
LODE_INLINE Words zip_high(Words a, Words b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); }

/// Combines halves of the register until four lanes are left.
LODE_INLINE auto fold_to_four(auto vector, auto /*combine*/) { return vector; }

/// Replaces each index with that byte of the same 16 of `bytes`, or with 0 if its top bit is set.
inline Words shuffle_bytes(Words bytes, Words indices) {
  uint8_t table[sizeof bytes];
  uint8_t picks[sizeof indices];
  std::memcpy(table, &bytes, sizeof table);
  std::memcpy(picks, &indices, sizeof picks);
  for (uint8_t& pick : picks) pick = pick < 128 ? table[pick % 16] : 0;
  std::memcpy(&indices, picks, sizeof picks);
  return indices;
}

/// Replaces each 16 bits, which are below `Entries`, with that entry of the table. `Entries` is a
/// power of two from 64. The table is aligned to 64 bytes, and has one more entry.
template <int Entries>
LODE_INLINE Words look_up_shorts(const uint16_t* table, Words indices) {
  for (int i = 0; i < kLanes; ++i) {
    indices[i] = table[indices[i] & 0xFFFF] | uint32_t{table[indices[i] >> 16]} << 16;
  }
  return indices;
}

/// In each lane, the exact sum of up to 32 products of an unsigned code of `Bits` bits with an
/// input from -127 to 127, four at a time. `correction` is added to it; for eight bits, it must be
/// -128 times the sum of the inputs.
template <int Bits>
struct Dot {
  LODE_INLINE static Ints start(Ints correction) { return correction; }

  LODE_INLINE static Ints add(Ints sum, Words codes, Ints inputs) {
    using Shorts = int16_t __attribute__((vector_size(16)));
    using Pairs = uint16_t __attribute__((vector_size(16)));
    const auto pairs = reinterpret_cast<Pairs>(codes);
    const Shorts even = reinterpret_cast<Shorts>(pairs & 255) *
                        (reinterpret_cast<Shorts>(reinterpret_cast<Pairs>(inputs) << 8) >> 8);
    const Shorts odd =
        reinterpret_cast<Shorts>(pairs >> 8) * (reinterpret_cast<Shorts>(inputs) >> 8);
    for (const Shorts products : {even, odd}) {
      sum += reinterpret_cast<Ints>(products) >> 16;
      sum += reinterpret_cast<Ints>(reinterpret_cast<Words>(products) << 16) >> 16;
    }
    return sum;
  }

  LODE_INLINE static Ints finish(Ints sum, Ints /*correction*/) { return sum; }
};

LODE_END_KERNELS
