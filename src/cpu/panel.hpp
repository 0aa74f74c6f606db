// The layout in which integer products read their weights.
//
// A panel is 32 rows of a quantised matrix, stored group by group (32 columns). Within a group,
// step j is the columns 4j … 4j+3, and every field is interleaved over the rows, so that each lane
// of a register follows one row and a product needs no sum across lanes:
//
//   low_bits words     a word is four bytes of each row; each byte holds 8 / low_bits steps
//   high_bits words    the same, for the bits above
//   for each run       the 32 scales, and then the 32 offsets if the type has any
#pragma once

#include <cstddef>

#include "formats/weight_type.hpp"
#include "ops/rounding.hpp"

namespace lode::cpu {

inline constexpr int kPanelRows = 32;
inline constexpr int kSteps = kGroup / 4;
inline constexpr int kWordBytes = 4 * kPanelRows;

/// A weight is `scale * (code - zero) + offset`, with an unsigned code.
struct PanelLayout {
  int low_bits = 8;
  int high_bits = 0;
  bool levels = false;  // the bits index a table of 16 codes, with which the panel starts
  bool halves = false;  // scales and offsets are float16 rather than float32
  int zero = 128;
  int run = kGroup;  // weights that share a scale
  bool offsets = false;

  constexpr int code_bits() const { return levels ? 8 : low_bits + high_bits; }
  constexpr int factor_bytes() const { return kPanelRows * (halves ? 2 : 4); }
  /// Where in a group the scales of a run start.
  constexpr int scales_at(int index) const {
    return (low_bits + high_bits) * kWordBytes + index * (offsets ? 2 : 1) * factor_bytes();
  }
  constexpr int group_bytes() const { return scales_at(kGroup / run); }
  constexpr size_t group_at(int group) const {
    return (levels ? 64 : 0) + static_cast<size_t>(group) * static_cast<size_t>(group_bytes());
  }
  constexpr size_t bytes(int columns) const { return group_at(columns / kGroup); }
};

/// No layout is larger.
inline constexpr PanelLayout kWidestLayout{.run = 16, .offsets = true};

/// The bits of a step's codes start here in each byte of word `word_of_step`.
constexpr int word_of_step(int step, int bits) { return step * bits / 8; }
constexpr int shift_of_step(int step, int bits) { return step * bits % 8; }

/// How the CPU backend keeps a matrix.
enum class Storage : uint8_t {
  kPanels,  // packed when it is adopted
  kBlocks,  // as in the file; a product packs each panel as it goes
  kFloats,  // as in the file; a product widens the weights to float32 and does not round its input
};

/// Any decoder fits eight bits and float32 factors. The cases are the types known to need less.
template <class Decoder>
constexpr PanelLayout panel_layout(Storage storage) {
  PanelLayout layout{.run = Decoder::kRun, .offsets = Decoder::kHasOffset};
  const auto narrow = [&](int low_bits, int high_bits) {
    layout.low_bits = low_bits;
    layout.high_bits = high_bits;
    layout.zero = Decoder::kZero;
  };
  const auto tabulate = [&] {
    layout.low_bits = 4;
    layout.levels = true;
  };

  using enum WeightType;
  // clang-format off
  switch (Decoder::kType) {
    case Q2_0: case Q2_K: narrow(2, 0); break;
    case Q3_K: narrow(2, 1); break;
    case Q4_0: case Q4_1: case Q4_K: narrow(4, 0); break;
    case Q5_0: case Q5_1: case Q5_K: case IQ1_S: case IQ1_M: narrow(4, 1); break;
    case Q6_K: narrow(4, 2); break;
    case IQ4_NL: case IQ4_XS: case NVFP4: tabulate(); break;
    case IQ2_XXS: case IQ2_XS: case IQ2_S: case IQ3_XXS: case IQ3_S:
      if (storage == Storage::kPanels) tabulate();  // finding the table is too slow for a product
      break;
    default: break;
  }
  switch (Decoder::kType) {
    case Q2_0: case Q4_0: case Q4_1: case Q5_0: case Q5_1: case Q8_0: case IQ4_NL:
      layout.halves = true;
      break;
    default: break;
  }
  // clang-format on
  return layout;
}

}  // namespace lode::cpu
