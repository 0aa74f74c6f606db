#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2); then for each group four grid points (4), and a word of four
/// times seven signs below a four-bit scale (4).
struct IQ2_XXS : Block<WeightType::IQ2_XXS, 256, 66> {
  static constexpr Grid kGrid = Grid::kIq2Xxs;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const uint8_t* points = block + 2 + 8 * group + quad / 2;
    const uint32_t signs = u32(block + 6 + 8 * group) >> 7 * (quad / 2);
    return {signed_half(grid, points[0], with_parity(signs), quad),
            signed_half(grid, points[2], with_parity(signs >> 14), quad)};
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return scaled_byte(f16(block) / 8, u16(block + 8 + 8 * (run / 2)) >> 11 | 1, 0, 0);
  }
};

}  // namespace lode::types
