#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), the low bytes of the grid points (32), signs (32), the points'
/// high pairs (8), a four-bit scale for each run (8).
struct IQ2_S : Block<WeightType::IQ2_S, 256, 82> {
  static constexpr int kRun = 16;
  static constexpr Grid kGrid = Grid::kIq2S;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const uint8_t* points = block + 2 + 4 * group + quad / 2;
    const uint32_t pairs = uint32_t{block[66 + group]} << (8 - 2 * (quad / 2));
    return {signed_half(grid, points[0] | (pairs & 0x300), points[32], quad),
            signed_half(grid, points[2] | (pairs >> 4 & 0x300), points[34], quad)};
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return odd_scale(f16(block) / 8, block + 74, run);
  }
};

}  // namespace lode::types
