// The SIMD layer for AVX2, with or without AVX-VNNI. simd_plain.hpp has the contracts.
#pragma once

#include <immintrin.h>

#include "cpu/kernels/level.hpp"

LODE_BEGIN_KERNELS

inline constexpr int kLanes = 8;
inline constexpr int kAccumulators = 12;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));

LODE_INLINE __m256i raw(auto vector) { return reinterpret_cast<__m256i>(vector); }
LODE_INLINE Ints ints(__m256i vector) { return reinterpret_cast<Ints>(vector); }
LODE_INLINE Words words(__m256i vector) { return reinterpret_cast<Words>(vector); }
LODE_INLINE __m128i load_128(const void* at) {
  return _mm_loadu_si128(static_cast<const __m128i*>(at));
}

LODE_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
LODE_INLINE Floats fused(Floats a, Floats b, Floats c) { return fma(a, b, c); }
LODE_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
LODE_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
LODE_INLINE Ints to_nearest(Floats x) { return ints(_mm256_cvtps_epi32(x)); }

LODE_INLINE Words load_shorts(const void* at) { return words(_mm256_cvtepu16_epi32(load_128(at))); }
LODE_INLINE Ints load_bytes(const uint8_t* at) {
  return ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(at)));
}
LODE_INLINE Floats load_halves(const void* at) { return _mm256_cvtph_ps(load_128(at)); }
LODE_INLINE Floats low_halves(Words lanes) {
  const __m256i both = raw(lanes & 0xFFFF);
  return _mm256_cvtph_ps(
      _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
}
LODE_INLINE void store_halves(void* at, Floats values) {
  _mm_storeu_si128(static_cast<__m128i*>(at), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

LODE_INLINE int store_codes(int8_t* at, const Ints (&codes)[2]) {
  const __m256i shorts =
      _mm256_permute4x64_epi64(_mm256_packs_epi32(raw(codes[0]), raw(codes[1])), 0b11'01'10'00);
  const __m128i bytes =
      _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), bytes);
  const __m128i sums = _mm_sad_epu8(bytes ^ _mm_set1_epi8(-128), _mm_setzero_si128());
  return static_cast<int>(sums[0] + sums[1]) - 16 * 128;
}

LODE_INLINE Words load_quarters(const std::byte* first, size_t stride) {
  return words(_mm256_set_m128i(load_128(first + stride), load_128(first)));
}
LODE_INLINE Words load_repeated(const std::byte* at) {
  return words(_mm256_broadcastsi128_si256(load_128(at)));
}
LODE_INLINE Words zip_low(Words a, Words b) { return words(_mm256_unpacklo_epi32(raw(a), raw(b))); }
LODE_INLINE Words zip_high(Words a, Words b) {
  return words(_mm256_unpackhi_epi32(raw(a), raw(b)));
}

LODE_INLINE auto fold_to_four(auto vector, auto combine) {
  return combine(__builtin_shufflevector(vector, vector, 0, 1, 2, 3),
                 __builtin_shufflevector(vector, vector, 4, 5, 6, 7));
}

LODE_INLINE Words shuffle_bytes(Words bytes, Words indices) {
  return words(_mm256_shuffle_epi8(raw(bytes), raw(indices)));
}

/// In `Count` lanes from `First`, the entry that the lane's 16 bits from `Shift` name, with the
/// next entry above it.
template <int Shift, int First = 0, int Count = kLanes>
LODE_INLINE __m256i pick_lanes(const uint16_t* table, const uint64_t* lanes) {
  if constexpr (Count == 1) {
    const auto index = static_cast<uint16_t>(lanes[First / 2] >> (First % 2 * 32 + Shift));
    return _mm256_broadcastd_epi32(_mm_loadu_si32(table + index));
  } else {
    constexpr int kHalf = Count / 2;
    const auto low = pick_lanes<Shift, First, kHalf>(table, lanes);
    const auto high = pick_lanes<Shift, First + kHalf, kHalf>(table, lanes);
    return _mm256_blend_epi32(low, high, ((1 << kHalf) - 1) << (First + kHalf));
  }
}

// Not the gather instruction, which gains little at best, and is slow on many cores.
template <int Entries>
LODE_INLINE Words look_up_shorts(const uint16_t* table, Words indices) {
  alignas(32) uint64_t lanes[kLanes / 2];
  _mm256_store_si256(reinterpret_cast<__m256i*>(lanes), raw(indices));
  asm("" : "+m"(lanes));  // or the compiler takes each from the register, at more cost
  const Words high = words(pick_lanes<16>(table, lanes)) << 16;
  return words(_mm256_blend_epi16(pick_lanes<0>(table, lanes), raw(high), 0b1010'1010));
}

#ifdef LODE_AVX_VNNI

template <int Bits>
struct Dot {
  LODE_INLINE static Ints start(Ints correction) { return correction; }
  LODE_INLINE static Ints add(Ints sum, Words codes, Ints inputs) {
    return ints(_mm256_dpbusd_avx_epi32(raw(sum), raw(codes), raw(inputs)));
  }
  LODE_INLINE static Ints finish(Ints sum, Ints /*correction*/) { return sum; }
};

#else

/// The instruction adds products in pairs, and saturates at 16 bits. Codes of four bits leave room
/// for a whole group's pairs. Those of eight overflow a single pair, so they are centred, which
/// makes the correction, and their signs are moved to the inputs.
template <int Bits>
struct Dot {
  LODE_INLINE static Ints start(Ints correction) {
    return Bits <= 4 || Bits == 8 ? Ints{} : correction;
  }

  LODE_INLINE static Ints add(Ints sum, Words codes, Ints inputs) {
    if constexpr (Bits <= 4) {
      sum = ints(_mm256_add_epi16(raw(sum), _mm256_maddubs_epi16(raw(codes), raw(inputs))));
    } else if constexpr (Bits < 8) {
      sum += widen(_mm256_maddubs_epi16(raw(codes), raw(inputs)));
    } else {
      const __m256i centred = raw(codes ^ 0x80808080);
      sum += widen(
          _mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8(raw(inputs), centred)));
    }
    // Left free to reorder the additions, the compiler makes all products first, and spills them.
    asm volatile("" : "+x"(sum));
    return sum;
  }

  LODE_INLINE static Ints finish(Ints sum, Ints correction) {
    return Bits <= 4 ? widen(raw(sum)) + correction : sum;
  }

 private:
  LODE_INLINE static Ints widen(__m256i pairs) {
    return ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
};

#endif

LODE_END_KERNELS
