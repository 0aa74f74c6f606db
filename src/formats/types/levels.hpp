#pragma once

#include "formats/types/block.hpp"

namespace lode::types {

/// Sixteen int8 codes that nibbles stand for, four to a word from the lowest byte up.
template <uint32_t First, uint32_t Second, uint32_t Third, uint32_t Fourth>
struct NibbleLevels {
  static constexpr uint32_t kTable[] = {First, Second, Third, Fourth};

  /// The levels of eight nibbles, from the lowest up.
  LODE_SHARED static Codes in_turn(uint32_t word) {
    const auto four = [](uint32_t nibbles, uint32_t upper_half) {
      return permute_bytes(permute_bytes(First, Second, nibbles),
                           permute_bytes(Third, Fourth, nibbles), upper_half);
    };
    const uint32_t nibbles = word & 0x77777777;
    const uint32_t upper_half = (word >> 1 & 0x44444444) | 0x32103210;
    return {four(nibbles, upper_half), four(nibbles >> 16, upper_half >> 16)};
  }

  /// The same, in the order of Block::nibbles.
  LODE_SHARED static Codes of(uint32_t word) {
    const auto [first, second] = in_turn(word);
    return {permute_bytes(first, second, 0x6420), permute_bytes(first, second, 0x7531)};
  }
};

}  // namespace lode::types
