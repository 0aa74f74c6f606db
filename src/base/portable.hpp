// Small things that host and device code share.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define LODE_SHARED __host__ __device__ __forceinline__
#else
#define LODE_SHARED [[gnu::always_inline]] inline
#endif

namespace lode {

/// An index into the vocabulary.
using Token = int32_t;

template <class T>
LODE_SHARED constexpr T ceil_div(T value, T step) {
  return (value + step - 1) / step;
}

template <class T>
LODE_SHARED constexpr T round_up(T value, T step) {
  return ceil_div(value, step) * step;
}

/// The same bits as another type.
template <class To, class From>
LODE_SHARED To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace lode
