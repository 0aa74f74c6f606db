// The strips of the types whose codes are fields of bits.
#pragma once

#include "cpu/kernels/strip.hpp"

LODE_BEGIN_KERNELS

/// As Block::nibbles.
template <ByGroup At>
LODE_INLINE void read_nibbles(const auto& patch, Words (&codes)[kSteps]) {
  Words both[4];
  patch.template words<At>(both);
  LODE_UNROLL
  for (int quad = 0; quad < 4; ++quad) {
    codes[quad] = both[quad] & in_each_byte(15);
    codes[quad + 4] = both[quad] >> 4 & in_each_byte(15);
  }
}

/// As Block::fields. They become the codes, or with `Above` their higher bits.
template <ByGroup At, ByGroup Shift, int Bits, int Above = 0>
LODE_INLINE void read_fields(const auto& patch, Words (&codes)[kSteps]) {
  Words bytes[kSteps];
  patch.template words<At>(bytes);
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    const Words field = bytes[step] >> lanes<Shift>() & in_each_byte((1 << Bits) - 1);
    codes[step] = Above == 0 ? field : codes[step] | field << Above;
  }
}

LODE_INLINE void add_fifth_bits(Words bits, Words (&codes)[kSteps]) {
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    codes[step] = choose(bits, step, codes[step] | in_each_byte(16), codes[step]);
  }
}

/// Replaces nibbles with their levels, plus `Zero`.
template <class Levels, uint8_t Zero>
LODE_INLINE void look_up_levels(Words (&codes)[kSteps]) {
  const Words table = load_repeated(reinterpret_cast<const std::byte*>(Levels::kTable));
  const auto all = as<Words>(as<Bytes>(table) + Zero);
  LODE_UNROLL
  for (Words& step : codes) step = shuffle_bytes(all, step);
}

/// Of Q4_1 and Q5_1.
template <class Decoder>
LODE_INLINE void read_scale_and_offset(const Patch<Decoder>& patch, Strip<Decoder>& strip) {
  const Words both = patch.template number<4, from(0, Decoder::kBytes)>();
  strip.scales[0] = low_halves(both);
  strip.offsets[0] = low_halves(both >> 16);
}

/// Of Q4_K and Q5_K.
template <int Half, class Decoder>
LODE_INLINE void read_scales_and_minima(const Patch<Decoder>& patch, Strip<Decoder>& strip) {
  const Words head = patch.chunk(0);
  const auto own_byte = lanes<from(kOneByte, 1)>();
  Words scale = shuffle_bytes(head, own_byte + 4);
  Words minimum = shuffle_bytes(head, own_byte + 8);
  if constexpr (Half == 1) {
    const Words nibbles = shuffle_bytes(head, own_byte + 12);
    scale = (nibbles & 15) | (scale >> 2 & 0x30);
    minimum = nibbles >> 4 | (minimum >> 2 & 0x30);
  }
  const Words factors = patch.template number<4, from(0)>();
  strip.scales[0] = low_halves(factors) * levels(scale & 63);
  strip.offsets[0] = -low_halves(factors >> 16) * levels(minimum & 63);
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q2_0>& patch) {
  Strip<types::Q2_0, 2, types::Q2_0::kZero, Order::kTransposed> strip;
  Words halves[2];
  patch.two_words(2, 20, halves);
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    strip.codes[step] = halves[step / 4] >> step % 4 * 2 & in_each_byte(3);
  }
  strip.scales[0] = patch.half<in_pairs(0, 18)>();
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q4_0>& patch) {
  Strip<types::Q4_0> strip;
  read_nibbles<from(2, 18)>(patch, strip.codes);
  strip.scales[0] = patch.half<from(0, 18)>();
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q4_1>& patch) {
  Strip<types::Q4_1> strip;
  read_nibbles<from(4, 20)>(patch, strip.codes);
  read_scale_and_offset(patch, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q5_0>& patch) {
  Strip<types::Q5_0> strip;
  read_nibbles<from(6, 22)>(patch, strip.codes);
  Words head[4];
  patch.words<from(0, 22)>(head);
  add_fifth_bits(head[0] >> 16 | head[1] << 16, strip.codes);
  strip.scales[0] = low_halves(head[0]);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q5_1>& patch) {
  Strip<types::Q5_1> strip;
  read_nibbles<from(8, 24)>(patch, strip.codes);
  add_fifth_bits(patch.number<4, from(4, 24)>(), strip.codes);
  read_scale_and_offset(patch, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q8_0>& patch) {
  Strip<types::Q8_0, 8, 128> strip;
  patch.words<from(2, 34)>(strip.codes);
  LODE_UNROLL
  for (Words& step : strip.codes) step ^= in_each_byte(128);
  strip.scales[0] = patch.half<from(0, 34)>();
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ4_NL>& patch) {
  Strip<types::IQ4_NL, 8, 128> strip;
  read_nibbles<from(2, 18)>(patch, strip.codes);
  look_up_levels<types::Iq4Levels, 128>(strip.codes);
  strip.scales[0] = patch.half<from(0, 18)>();
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::IQ4_XS>& patch) {
  Strip<types::IQ4_XS, 8, 128> strip;
  read_nibbles<from(8 + 64 * Half, 16)>(patch, strip.codes);
  look_up_levels<types::Iq4Levels, 128>(strip.codes);
  const Words head = patch.number<4, from(0)>();
  const Words high = head >> lanes<from(16 + 8 * Half, 2)>() & 3;
  const Words low = patch.number<4, from(4)>() >> lanes<from(16 * Half, 4)>() & 15;
  strip.scales[0] = low_halves(head) * levels(low | high << 4, 32);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::NVFP4>& patch) {
  constexpr int kZero = 12;
  Strip<types::NVFP4, 5, kZero> strip;
  Words nibbles[kSteps];
  read_nibbles<ByGroup{4, 20, 40, 56}>(patch, nibbles);
  LODE_UNROLL
  for (int step = 0; step < kSteps; ++step)
    strip.codes[step] = nibbles[step / 4 * 2 + step % 2 + step / 2 % 2 * 4];
  look_up_levels<types::NVFP4::Levels, kZero>(strip.codes);
  const Words both = patch.number<2, ByGroup{0, 2, 36, 38}>();
  LODE_UNROLL
  for (int run = 0; run < 2; ++run) {
    const Words bits = both >> 8 * run & 255;
    strip.scales[run] = low_halves((bits == kFp8Nan ? Words{} : bits & 0x7F) << 7) * 128;
  }
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q2_K>& patch) {
  Strip<types::Q2_K, 2> strip;
  read_fields<from(16 + 32 * Half), from(0, 2), 2>(patch, strip.codes);
  const Words nibbles = patch.number<2, from(8 * Half, 2)>();
  const Words factors = patch.number<4, from(80)>();
  LODE_UNROLL
  for (int run = 0; run < 2; ++run) {
    strip.scales[run] = low_halves(factors) * levels(nibbles >> 8 * run & 15);
    strip.offsets[run] = -low_halves(factors >> 16) * levels(nibbles >> (8 * run + 4) & 15);
  }
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q3_K>& patch) {
  Strip<types::Q3_K> strip;
  read_fields<from(32 + 32 * Half), from(0, 2), 2>(patch, strip.codes);
  read_fields<from(0), from(4 * Half, 1), 1, 2>(patch, strip.codes);
  const Words low = patch.number<2, from(96, 2)>() >> 4 * Half & 0x0F0F;
  const Words pairs = patch.number<2, ByGroup{104, 106, 104, 106}>();
  const Words both = low | (pairs >> lanes<in_pairs(4 * Half, 4 * Half + 2)>() & 0x0303) << 4;
  const Floats factor = patch.half<from(108)>();
  strip.scales[0] = factor * levels(both & 255, 32);
  strip.scales[1] = factor * levels(both >> 8, 32);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q4_K>& patch) {
  Strip<types::Q4_K> strip;
  read_fields<in_pairs(16 + 64 * Half, 48 + 64 * Half), ByGroup{0, 4, 0, 4}, 4>(patch, strip.codes);
  read_scales_and_minima<Half>(patch, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q5_K>& patch) {
  Strip<types::Q5_K> strip;
  read_fields<in_pairs(48 + 64 * Half, 80 + 64 * Half), ByGroup{0, 4, 0, 4}, 4>(patch, strip.codes);
  read_fields<from(16), from(4 * Half, 1), 1, 4>(patch, strip.codes);
  read_scales_and_minima<Half>(patch, strip);
  return strip;
}

template <int Half>
LODE_INLINE auto decode(const Patch<types::Q6_K>& patch) {
  Strip<types::Q6_K> strip;
  constexpr int kLow = 64 * Half;
  read_fields<ByGroup{kLow, kLow + 32, kLow, kLow + 32}, in_pairs(0, 4), 4>(patch, strip.codes);
  read_fields<from(128 + 32 * Half), from(0, 2), 2, 4>(patch, strip.codes);
  const Words both = patch.number<2, from(192 + 8 * Half, 2)>() ^ 0x8080;
  const Floats factor = patch.half<from(208)>();
  strip.scales[0] = factor * levels(both & 255, 128);
  strip.scales[1] = factor * levels(both >> 8, 128);
  return strip;
}

LODE_END_KERNELS
