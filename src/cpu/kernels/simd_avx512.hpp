// The SIMD layer for AVX-512 with VNNI. simd_plain.hpp has the contracts.
#pragma once

#include <immintrin.h>

#include "cpu/kernels/level.hpp"

LODE_BEGIN_KERNELS

inline constexpr int kLanes = 16;
inline constexpr int kAccumulators = 24;

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Words = uint32_t __attribute__((vector_size(64)));

LODE_INLINE __m512i raw(auto vector) { return reinterpret_cast<__m512i>(vector); }
LODE_INLINE Ints ints(__m512i vector) { return reinterpret_cast<Ints>(vector); }
LODE_INLINE Words words(__m512i vector) { return reinterpret_cast<Words>(vector); }
LODE_INLINE __m128i load_128(const void* at) {
  return _mm_loadu_si128(static_cast<const __m128i*>(at));
}
LODE_INLINE __m256i load_256(const void* at) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(at));
}

LODE_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
LODE_INLINE Floats fused(Floats a, Floats b, Floats c) { return fma(a, b, c); }
LODE_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
LODE_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
LODE_INLINE Ints to_nearest(Floats x) { return ints(_mm512_cvtps_epi32(x)); }

LODE_INLINE Words load_shorts(const void* at) { return words(_mm512_cvtepu16_epi32(load_256(at))); }
LODE_INLINE Ints load_bytes(const uint8_t* at) { return ints(_mm512_cvtepu8_epi32(load_128(at))); }
LODE_INLINE Floats load_halves(const void* at) { return _mm512_cvtph_ps(load_256(at)); }
LODE_INLINE Floats low_halves(Words lanes) {
  return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(raw(lanes)));
}
LODE_INLINE void store_halves(void* at, Floats values) {
  _mm256_storeu_si256(static_cast<__m256i*>(at),
                      _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

LODE_INLINE int store_codes(int8_t* at, const Ints (&codes)[1]) {
  const __m128i bytes = _mm512_cvtepi32_epi8(raw(codes[0]));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), bytes);
  const __m128i sums = _mm_sad_epu8(bytes ^ _mm_set1_epi8(-128), _mm_setzero_si128());
  return static_cast<int>(sums[0] + sums[1]) - 16 * 128;
}

LODE_INLINE Words load_quarters(const std::byte* first, size_t stride) {
  __m512i all = _mm512_castsi128_si512(load_128(first));
  all = _mm512_mask_broadcast_i32x4(all, 0x00F0, load_128(first + stride));
  all = _mm512_mask_broadcast_i32x4(all, 0x0F00, load_128(first + 2 * stride));
  return words(_mm512_mask_broadcast_i32x4(all, 0xF000, load_128(first + 3 * stride)));
}
LODE_INLINE Words load_repeated(const std::byte* at) {
  return words(_mm512_broadcast_i32x4(load_128(at)));
}
LODE_INLINE Words zip_low(Words a, Words b) { return words(_mm512_unpacklo_epi32(raw(a), raw(b))); }
LODE_INLINE Words zip_high(Words a, Words b) {
  return words(_mm512_unpackhi_epi32(raw(a), raw(b)));
}

LODE_INLINE auto fold_to_four(auto vector, auto combine) {
  const auto eight = combine(__builtin_shufflevector(vector, vector, 0, 1, 2, 3, 4, 5, 6, 7),
                             __builtin_shufflevector(vector, vector, 8, 9, 10, 11, 12, 13, 14, 15));
  return combine(__builtin_shufflevector(eight, eight, 0, 1, 2, 3),
                 __builtin_shufflevector(eight, eight, 4, 5, 6, 7));
}

LODE_INLINE Words shuffle_bytes(Words bytes, Words indices) {
  return words(_mm512_shuffle_epi8(raw(bytes), raw(indices)));
}

template <int Entries>
LODE_INLINE __m512i permute_shorts(const uint16_t* table, __m512i indices) {
  constexpr int kHalf = Entries / 2;
  if constexpr (Entries == 64) {
    return _mm512_permutex2var_epi16(_mm512_load_si512(table), indices,
                                     _mm512_load_si512(table + kHalf));
  } else {
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(indices, _mm512_set1_epi16(kHalf)),
                                   permute_shorts<kHalf>(table, indices),
                                   permute_shorts<kHalf>(table + kHalf, indices));
  }
}

/// Each lane gets its entry, with the next one above it.
LODE_INLINE Words gather_shorts(const uint16_t* table, Words indices) {
  // Under a mask that it can see is full, the compiler leaves the register uncleared, and the
  // instruction then waits for its old value.
  __mmask16 all = 0xFFFF;
  asm("" : "+k"(all));
  return words(_mm512_mask_i32gather_epi32(_mm512_setzero_si512(), all, raw(indices), table, 2));
}

template <int Entries>
LODE_INLINE Words look_up_shorts(const uint16_t* table, Words indices) {
  // Beside Intel's cores, AMD's gather slowly and permute fast.
  if constexpr (Entries <= 1024) {
    if (Entries <= 256 || __builtin_cpu_is("amd")) {
      return words(permute_shorts<Entries>(table, raw(indices)));
    }
  }
  const Words low = gather_shorts(table, indices & 0xFFFF);
  return (low & 0xFFFF) | gather_shorts(table, indices >> 16) << 16;
}

template <int Bits>
struct Dot {
  LODE_INLINE static Ints start(Ints correction) { return correction; }
  LODE_INLINE static Ints add(Ints sum, Words codes, Ints inputs) {
    return ints(_mm512_dpbusd_epi32(raw(sum), raw(codes), raw(inputs)));
  }
  LODE_INLINE static Ints finish(Ints sum, Ints /*correction*/) { return sum; }
};

LODE_END_KERNELS
