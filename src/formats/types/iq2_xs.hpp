#pragma once

#include "formats/types/lattice.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), a nine-bit grid point below seven signs for every eight weights
/// (64), a four-bit scale for each run (8).
struct IQ2_XS : Lattice<IQ2_XS, WeightType::IQ2_XS, 74, 8, 9, 7> {
  static constexpr int kRun = 16;
  static constexpr Grid kGrid = Grid::kIq2Xs;
  static constexpr float kScaleUnit = 0.125F;

  LODE_SHARED static uint32_t point(const uint8_t* block, int group, int i) {
    return u16(block + 2 + 8 * group + 2 * i) & 511;
  }
  LODE_SHARED static uint32_t signs(const uint8_t* block, int group, int i) {
    return with_parity(u16(block + 2 + 8 * group + 2 * i) >> 9);
  }
  LODE_SHARED static uint32_t level(const uint8_t* block, int run) {
    return nibble(block + 66, run);
  }
};

}  // namespace lode::types
