#pragma once

#include "formats/types/lattice.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), the low bytes of the grid points (32), signs (32), the points'
/// high pairs (8), a four-bit scale for each run (8).
struct IQ2_S : Lattice<IQ2_S, WeightType::IQ2_S, 82, 8, 10, 8> {
  static constexpr int kRun = 16;
  static constexpr Grid kGrid = Grid::kIq2S;
  static constexpr float kScaleUnit = 0.125F;

  LODE_SHARED static uint32_t point(const uint8_t* block, int group, int i) {
    return block[2 + 4 * group + i] | (block[66 + group] >> 2 * i & 3) << 8;
  }
  LODE_SHARED static uint32_t signs(const uint8_t* block, int group, int i) {
    return block[34 + 4 * group + i];
  }
  LODE_SHARED static uint32_t level(const uint8_t* block, int run) {
    return nibble(block + 74, run);
  }
};

}  // namespace lode::types
