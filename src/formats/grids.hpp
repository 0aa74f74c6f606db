// The lookup tables of the IQ1, IQ2, IQ3 and trellis types.
#pragma once

#include <span>

#include "formats/types/block.hpp"

namespace lode {

/// The `grid` argument of a decoder's `codes`: four values a word. Empty for Grid::kNone.
std::span<const uint32_t> grid_words(types::Grid grid);

/// The same, for the grid that a type uses. A trellis type's is the codebook in
/// types::kTrellisUnit.
std::span<const uint32_t> grid_words(WeightType type);

/// The two numbers of each point in turn.
std::span<const float> trellis_codebook();

}  // namespace lode
