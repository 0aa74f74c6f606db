// The types that store each weight by itself, and conversions between float formats.
#pragma once

#include "base/portable.hpp"
#include "formats/weight_type.hpp"

namespace lode {

/// Reads a value from bytes, which on a GPU must be aligned for it.
template <class T>
LODE_SHARED T load(const void* at) {
#ifdef __CUDA_ARCH__
  return *static_cast<const T*>(at);
#else
  T value;
  __builtin_memcpy(&value, at, sizeof value);
  return value;
#endif
}

LODE_SHARED float bf16_to_float(uint16_t bits) { return bits_as<float>(uint32_t{bits} << 16); }

/// Rounds to nearest, ties to even.
LODE_SHARED uint16_t float_to_bf16(float value) {
  const auto bits = bits_as<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return static_cast<uint16_t>(bits >> 16 | 0x40);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

LODE_SHARED float f16_to_float(uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t rest = bits & 0x7FFFU;
  uint32_t wide = (rest << 13) + (rest >= 0x7C00 ? 0x70000000 : 0x38000000);
  if (rest < 0x400) wide = bits_as<uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return bits_as<float>(sign | wide);
#endif
}

/// Rounds to nearest, ties to even. Magnitudes from 65,520 up become infinite.
LODE_SHARED uint16_t float_to_f16(float value) {
#ifdef __CUDA_ARCH__
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t sign = bits_as<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t rest = bits_as<uint32_t>(value) & 0x7FFFFFFF;
  uint32_t narrow = (rest - 0x38000000 + 0xFFF + (rest >> 13 & 1)) >> 13;
  // Adding a half leaves a subnormal's rounded bits at the bottom of the significand.
  if (rest < 0x38800000) narrow = bits_as<uint32_t>(bits_as<float>(rest) + 0.5F) - 0x3F000000;
  if (rest >= 0x47800000) narrow = rest > 0x7F800000 ? 0x7E00 : 0x7C00;
  return static_cast<uint16_t>(sign | narrow);
#endif
}

/// FP8 is E4M3: a sign, four bits of exponent and three of significand. It has no infinity.
inline constexpr uint8_t kFp8Nan = 0x7F;

/// `factor` times the number that the low seven bits stand for, unless they are kFp8Nan.
LODE_SHARED float fp8_magnitude(uint8_t bits, float factor) {
  return f16_to_float(static_cast<uint16_t>((bits & 0x7F) << 7)) * (256 * factor);
}

namespace types {

template <WeightType Type, class Element>
struct Scalar {
  static constexpr WeightType kType = Type;
  static constexpr int kWeights = 1;
  static constexpr int kBytes = sizeof(Element);

  LODE_SHARED static Element element(const uint8_t* row, size_t index) {
    return load<Element>(row + index * sizeof(Element));
  }
};

struct F32 : Scalar<WeightType::F32, float> {
  LODE_SHARED static float value(const uint8_t* row, size_t i) { return element(row, i); }
};

struct F16 : Scalar<WeightType::F16, uint16_t> {
  LODE_SHARED static float value(const uint8_t* row, size_t i) {
    return f16_to_float(element(row, i));
  }
};

struct BF16 : Scalar<WeightType::BF16, uint16_t> {
  LODE_SHARED static float value(const uint8_t* row, size_t i) {
    return bf16_to_float(element(row, i));
  }
};

struct I8 : Scalar<WeightType::I8, int8_t> {
  LODE_SHARED static float value(const uint8_t* row, size_t i) { return element(row, i); }
};

}  // namespace types
}  // namespace lode
