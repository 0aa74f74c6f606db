#include "formats/grids.hpp"

#include <array>
#include <string_view>
#include <vector>

#include "formats/decoders.hpp"

namespace lode {
namespace {

#include "formats/grids.inc"

/// Each digit names one of the grid's levels.
std::vector<uint32_t> expand(std::string_view digits, const std::vector<uint32_t>& levels) {
  std::vector<uint32_t> words(digits.size() / 4);
  for (size_t i = 0; i < digits.size(); ++i) words[i / 4] |= levels[digits[i] - '0'] << 8 * (i % 4);
  return words;
}

}  // namespace

std::span<const uint32_t> grid_words(types::Grid grid) {
  static const std::array<std::vector<uint32_t>, 7> kGrids = {
      std::vector<uint32_t>{},
      expand(kIq1, {0, 1, 2}),
      expand(kIq2Xxs, {8, 25, 43}),
      expand(kIq2Xs, {8, 25, 43}),
      expand(kIq2S, {8, 25, 43}),
      expand(kIq3Xxs, {4, 12, 20, 28, 36, 44, 52, 62}),
      expand(kIq3S, {1, 3, 5, 7, 9, 11, 13, 15}),
  };
  return kGrids[static_cast<size_t>(grid)];
}

std::span<const uint32_t> grid_words(WeightType type) {
  return with_decoder(type, []<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) {
      return grid_words(Decoder::kGrid);
    } else {
      return std::span<const uint32_t>();
    }
  });
}

}  // namespace lode
