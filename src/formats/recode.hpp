// Rewrites weights as Q8_0, for kernels that have no other use for their type.
#pragma once

#include "formats/matrix.hpp"

namespace lode {

/// Whether a type is one binary16 scale and small integers, which Q8_0 holds without loss.
bool fits_q8_0(WeightType type);

/// Takes those types, and the trellis types. Of these it keeps the scale and writes the rounded
/// codebook's codes, so a product must be multiplied by types::kTrellisUnit.
Matrix recode_as_q8_0(const Matrix& weights, std::byte* out);

}  // namespace lode
