#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), a nine-bit grid point below seven signs for every eight weights
/// (64), a four-bit scale for each run (8).
struct IQ2_XS : Block<WeightType::IQ2_XS, 256, 74> {
  static constexpr int kRun = 16;
  static constexpr Grid kGrid = Grid::kIq2Xs;

  LODE_SHARED static Codes codes(const uint8_t* block, int group, int quad, const uint32_t* grid) {
    const uint8_t* entries = block + 2 + 8 * group + 2 * (quad / 2);
    const uint32_t low = u16(entries);
    const uint32_t high = u16(entries + 4);
    return {signed_half(grid, low & 511, with_parity(low >> 9), quad),
            signed_half(grid, high & 511, with_parity(high >> 9), quad)};
  }
  LODE_SHARED static float scale(const uint8_t* block, int run) {
    return odd_scale(f16(block) / 8, block + 66, run);
  }
};

}  // namespace lode::types
