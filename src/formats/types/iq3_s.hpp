#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), the low bytes of the grid points (64), their ninth bits (8),
/// signs (32), a four-bit scale for each group (4).
struct IQ3_S : Block<WeightType::IQ3_S, 256, 110> {
  static constexpr Grid kGrid = Grid::kIq3S;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const uint8_t* points = block + 2 + 8 * group + quad;
    const uint32_t ninth = uint32_t{block[66 + group]} << (8 - quad);
    const uint8_t* signs = block + 74 + 4 * group + quad / 2;
    return {negate(grid[points[0] | (ninth & 256)], signs[0], 4 * (quad % 2)),
            negate(grid[points[4] | (ninth >> 4 & 256)], signs[2], 4 * (quad % 2))};
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return odd_scale(f16(block), block + 106, run / 2);
  }
};

}  // namespace lode::types
