#pragma once

#include "formats/types/lattice.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2); then for each group four grid points (4), and a word of four
/// times seven signs below a four-bit scale (4).
struct IQ2_XXS : Lattice<IQ2_XXS, WeightType::IQ2_XXS, 66, 8, 8, 7> {
  static constexpr Grid kGrid = Grid::kIq2Xxs;
  static constexpr float kScaleUnit = 0.125F;

  LODE_SHARED static uint32_t point(const uint8_t* block, int group, int i) {
    return block[2 + 8 * group + i];
  }
  LODE_SHARED static uint32_t signs(const uint8_t* block, int group, int i) {
    return with_parity(u32(block + 6 + 8 * group) >> 7 * i);
  }
  LODE_SHARED static uint32_t level(const uint8_t* block, int run) {
    return block[9 + run / 2 * 8] >> 4;
  }
};

}  // namespace lode::types
