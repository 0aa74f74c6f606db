#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), a grid point for every four weights (64), and for each group a
/// word of four times seven signs below a four-bit scale (32).
struct IQ3_XXS : Block<WeightType::IQ3_XXS, 256, 98> {
  static constexpr Grid kGrid = Grid::kIq3Xxs;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const uint8_t* points = block + 2 + 8 * group + quad;
    const uint32_t signs = u32(block + 66 + 4 * group) >> 7 * (quad / 2);
    return {negate(grid[points[0]], with_parity(signs), 4 * (quad % 2)),
            negate(grid[points[4]], with_parity(signs >> 14), 4 * (quad % 2))};
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return scaled_byte(f16(block) / 4, u16(block + 68 + 4 * (run / 2)) >> 11 | 1, 0, 0);
  }
};

}  // namespace lode::types
