// The SIMD layer. Registers are the compiler's vector types, which bring their own arithmetic. What
// those cannot express well, each level supplies, and simd_plain.hpp documents.
#pragma once

#include <cstring>

#include "cpu/kernels/level.hpp"

#if defined(LODE_AVX512)
#include "cpu/kernels/simd_avx512.hpp"
#elif defined(LODE_TARGET)
#include "cpu/kernels/simd_avx2.hpp"
#else
#include "cpu/kernels/simd_plain.hpp"
#endif

LODE_BEGIN_KERNELS

template <class Vector = Floats>
LODE_INLINE Vector load(const void* at) {
  Vector vector;
  std::memcpy(&vector, at, sizeof vector);
  return vector;
}

template <class Vector>
LODE_INLINE void store(void* at, Vector vector) {
  std::memcpy(at, &vector, sizeof vector);
}

/// The same bits as another type of vector.
template <class To, class From>
LODE_INLINE To as(From vector) {
  return reinterpret_cast<To>(vector);
}

LODE_INLINE Floats splat(float value) { return value - Floats{}; }
LODE_INLINE Ints splat(int32_t value) { return value - Ints{}; }
LODE_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

/// Replaces each byte, which is below 16, with that entry of the table.
LODE_INLINE Words look_up(const std::byte* table, Words indices) {
  return shuffle_bytes(load_repeated(table), indices);
}

/// Brings `bytes` bytes towards the core. The address need not be valid.
LODE_INLINE void prefetch(const void* base, size_t offset, int bytes) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(base) + offset;
  for (int i = 0; i < bytes; i += 64) __builtin_prefetch(reinterpret_cast<const void*>(start + i));
}

/// Within each four lanes, lane r of `words[i]` gets lane i of `rows[r]`.
LODE_INLINE void transpose(const Words (&rows)[4], Words* words) {
  const Words low[] = {zip_low(rows[0], rows[2]), zip_low(rows[1], rows[3])};
  const Words high[] = {zip_high(rows[0], rows[2]), zip_high(rows[1], rows[3])};
  words[0] = zip_low(low[0], low[1]);
  words[1] = zip_high(low[0], low[1]);
  words[2] = zip_low(high[0], high[1]);
  words[3] = zip_high(high[0], high[1]);
}

/// Reads 16 bytes from each of kLanes rows. Lane r of `words[i]` gets the i-th four bytes of row r.
LODE_INLINE void load_transposed(const std::byte* first, size_t stride, Words (&words)[4]) {
  Words rows[4];
  LODE_UNROLL
  for (size_t i = 0; i < 4; ++i) rows[i] = load_quarters(first + i * stride, 4 * stride);
  transpose(rows, words);
}

/// Combines the lanes, in an order that only their number decides.
template <class Combine>
LODE_INLINE auto reduce(auto vector, Combine combine) {
  const auto four = fold_to_four(vector, combine);
  const auto two = combine(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return combine(two, __builtin_shufflevector(two, two, 1, 0, 3, 2))[0];
}

struct Add {
  LODE_INLINE auto operator()(auto a, auto b) const { return a + b; }
};

struct Larger {
  LODE_INLINE auto operator()(auto a, auto b) const { return a > b ? a : b; }
};

/// The largest magnitude among `size` values, or NaN if one of them is.
LODE_INLINE float largest_magnitude(const float* values, int size) {
  Ints largest = load<Ints>(values) & INT32_MAX;
  for (int i = kLanes; i < size; i += kLanes) {
    largest = Larger()(largest, load<Ints>(values + i) & INT32_MAX);
  }
  return bits_as<float>(reduce(largest, Larger()));
}

/// 2^x within two units in the last place, but 0 below -126.5 and 2^126 at most. NaN stays NaN.
/// With `Fused`, every level gives the same bits.
template <bool Fused = false>
LODE_INLINE Floats exp2(Floats x) {
  x = min(splat(126.0F), max(splat(-127.0F), x));
  const Ints whole = to_nearest(x);
  const Floats fraction = x - to_floats(whole);
  // Taylor's series: ln(2)^k / k!
  Floats sum = splat(1.5403530e-4F);
  LODE_UNROLL
  for (const float term :
       {1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, 0.24022651F, 0.69314718F, 1.0F}) {
    sum = Fused ? fused(sum, fraction, splat(term)) : fma(sum, fraction, splat(term));
  }
  return sum * as<Floats>(as<Words>(whole + 127) << 23);
}

inline constexpr float kLog2E = 1.44269504F;

LODE_INLINE Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp2(x * -kLog2E)); }

LODE_END_KERNELS
