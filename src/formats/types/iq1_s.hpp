#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// A weight of IQ1_S or IQ1_M is -1, 0 or 1, moved an eighth up or down. Its code counts eighths.
inline constexpr int kIq1Zero = 9;

LODE_SHARED uint32_t iq1_eighths(const uint32_t* grid, uint32_t point, bool down, int quad) {
  return grid[2 * point + quad % 2] * 8 + (down ? 0 : 0x02020202);
}

/// Bytes: the scales' factor (2), the low bytes of the grid points (32), and for each group the
/// points' high three bits, a three-bit scale and the direction (16).
struct IQ1_S : Block<WeightType::IQ1_S, 256, 50> {
  static constexpr int kZero = kIq1Zero;
  static constexpr Grid kGrid = Grid::kIq1;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const uint8_t* points = block + 2 + 4 * group + quad / 2;
    const uint32_t rest = u16(block + 34 + 2 * group);
    const uint32_t high = rest << (8 - 3 * (quad / 2));
    return {iq1_eighths(grid, points[0] | (high & 0x700), rest >= 0x8000, quad),
            iq1_eighths(grid, points[2] | (high >> 6 & 0x700), rest >= 0x8000, quad)};
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return scaled_byte(f16(block) / 8, (u16(block + 34 + run / 2 * 2) >> 11 & 15) | 1, 0, 0);
  }
};

}  // namespace lode::types
