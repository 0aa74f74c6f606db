#pragma once

#include "formats/types/lattice.hpp"

namespace lode::types {

/// Bytes: the scales' factor (2), the low bytes of the grid points (64), their ninth bits (8),
/// signs (32), a four-bit scale for each group (4).
struct IQ3_S : Lattice<IQ3_S, WeightType::IQ3_S, 110, 4, 9, 8> {
  static constexpr Grid kGrid = Grid::kIq3S;
  static constexpr float kScaleUnit = 1;

  LODE_SHARED static uint32_t point(const uint8_t* block, int group, int i) {
    return block[2 + 8 * group + i] | (block[66 + group] >> i & 1) << 8;
  }
  LODE_SHARED static uint32_t signs(const uint8_t* block, int group, int i) {
    return block[74 + 4 * group + i];
  }
  LODE_SHARED static uint32_t level(const uint8_t* block, int run) {
    return nibble(block + 106, run / 2);
  }
};

}  // namespace lode::types
