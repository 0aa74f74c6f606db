#pragma once

#include "formats/types/lattice.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), a grid point for every four weights (64), and for each group a
/// word of four times seven signs below a four-bit scale (32).
struct IQ3_XXS : Lattice<IQ3_XXS, WeightType::IQ3_XXS, 98, 4, 8, 7> {
  static constexpr Grid kGrid = Grid::kIq3Xxs;
  static constexpr float kScaleUnit = 0.25F;

  LODE_SHARED static uint32_t point(const uint8_t* block, int group, int i) {
    return block[2 + 8 * group + i];
  }
  LODE_SHARED static uint32_t signs(const uint8_t* block, int group, int i) {
    return with_parity(u32(block + 66 + 4 * group) >> 7 * i);
  }
  LODE_SHARED static uint32_t level(const uint8_t* block, int run) {
    return block[69 + run / 2 * 4] >> 4;
  }
};

}  // namespace lode::types
