// The lookup tables of the IQ1, IQ2 and IQ3 types.
#pragma once

#include <span>

#include "formats/types/block.hpp"

namespace lode {

/// The `grid` argument of a decoder's `codes`: four values a word. Empty for Grid::kNone.
std::span<const uint32_t> grid_words(types::Grid grid);

/// The same, for the grid that a type uses.
std::span<const uint32_t> grid_words(WeightType type);

}  // namespace lode
