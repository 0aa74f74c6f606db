#pragma once

#include "formats/types/iq1_s.hpp"

namespace lode::types {

/// Bytes: the low bytes of the grid points (32), a nibble of high bits and direction for each (16),
/// and four words of four three-bit scales, whose top nibbles spell the scales' factor (8).
struct IQ1_M : Block<WeightType::IQ1_M, 256, 56> {
  static constexpr int kZero = kIq1Zero;
  static constexpr int kRun = 16;
  static constexpr Grid kGrid = Grid::kIq1;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const uint8_t* points = block + 4 * group + quad / 2;
    const uint32_t rest = u16(block + 32 + 2 * group) >> 4 * (quad / 2);
    return {iq1_eighths(grid, points[0] | (rest << 8 & 0x700), (rest & 8) != 0, quad),
            iq1_eighths(grid, points[2] | (rest & 0x700), (rest & 0x800) != 0, quad)};
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    const uint32_t factor = u16(block + 48) >> 12 | (u16(block + 50) >> 8 & 0xF0) |
                            (u16(block + 52) >> 4 & 0xF00) | (u16(block + 54) & 0xF000);
    const uint32_t level = u16(block + 48 + run / 4 * 2) >> 3 * (run % 4) & 7;
    return scaled_byte(f16_to_float(static_cast<uint16_t>(factor)) / 8, 2 * level + 1, 0, 0);
  }
};

}  // namespace lode::types
