// The weight types that Lode writes: F32, F16, BF16, Q8_0 and Q4_0.
#pragma once

#include "formats/weight_type.hpp"

namespace lode {

/// Writes `bytes_of(type, values.size())` bytes. The values are finite, and whole blocks.
void encode_weights(WeightType type, std::span<const float> values, std::byte* out);

}  // namespace lode
