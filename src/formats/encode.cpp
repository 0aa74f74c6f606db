#include "formats/encode.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "formats/types/floats.hpp"

namespace lode {
namespace {

constexpr size_t kBlock = 32;
constexpr float kLargestF16 = 65504;

using Block = std::span<const float, kBlock>;

/// A block as whole multiples of a float16 scale.
struct Fit {
  uint16_t scale = 0;
  std::array<int8_t, kBlock> codes{};
  float error = 0;  // the sum of squares
};

Fit fit(Block values, float wanted_scale, float least, float most) {
  Fit result{float_to_f16(std::clamp(wanted_scale, -kLargestF16, kLargestF16))};
  const float scale = f16_to_float(result.scale);
  const float inverse = scale == 0 ? 0 : 1 / scale;
  for (size_t i = 0; i < kBlock; ++i) {
    constexpr float kRounder = 0x1.8p23F;  // a float this large has no fraction
    const float code = std::clamp(values[i] * inverse, least, most) + kRounder - kRounder;
    result.codes[i] = static_cast<int8_t>(code);
    result.error += (values[i] - code * scale) * (values[i] - code * scale);
  }
  return result;
}

/// The value of the largest magnitude.
float extreme(Block values) {
  return std::ranges::max(values, {}, [](float value) { return std::abs(value); });
}

std::byte* put(std::byte* out, const auto& value) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

std::byte* put_q8_0(std::byte* out, Block values) {
  const Fit best = fit(values, std::abs(extreme(values)) / 127, -127, 127);
  return put(put(out, best.scale), best.codes);
}

/// The levels run from -8 to 7. The extreme value goes at or near -8, wherever the error is least.
std::byte* put_q4_0(std::byte* out, Block values) {
  const float peak = extreme(values);
  Fit best = fit(values, peak / -8, -8, 7);
  for (const float level : {-7.0F, -7.5F, -7.75F, -8.25F, -8.5F, -9.0F}) {
    const Fit other = fit(values, peak / level, -8, 7);
    if (other.error < best.error) best = other;
  }
  out = put(out, best.scale);
  for (size_t i = 0; i < kBlock / 2; ++i) {
    *out++ = static_cast<std::byte>((best.codes[i] + 8) | (best.codes[i + kBlock / 2] + 8) << 4);
  }
  return out;
}

}  // namespace

void encode_weights(WeightType type, std::span<const float> values, std::byte* out) {
  const auto each_block = [&](auto put_block) {
    for (size_t at = 0; at < values.size(); at += kBlock) {
      out = put_block(out, values.subspan(at).first<kBlock>());
    }
  };
  switch (type) {
    case WeightType::F32:
      for (const float value : values) out = put(out, value);
      return;
    case WeightType::F16:
      for (const float value : values) out = put(out, float_to_f16(value));
      return;
    case WeightType::BF16:
      for (const float value : values) out = put(out, float_to_bf16(value));
      return;
    case WeightType::Q8_0:
      return each_block(put_q8_0);
    case WeightType::Q4_0:
      return each_block(put_q4_0);
    default:
      fail("cannot write {} weights: choose BF16, Q8_0 or Q4_0", type_info(type).name);
  }
}

}  // namespace lode
