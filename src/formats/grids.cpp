#include "formats/grids.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <string_view>
#include <vector>

#include "formats/decoders.hpp"

namespace lode {
namespace {

#include "formats/grids.inc"
#include "formats/gyro_codebook.inc"

/// Each digit names one of the grid's levels.
std::vector<uint32_t> expand(std::string_view digits, const std::vector<uint32_t>& levels) {
  std::vector<uint32_t> words(digits.size() / 4);
  for (size_t i = 0; i < digits.size(); ++i) words[i / 4] |= levels[digits[i] - '0'] << 8 * (i % 4);
  return words;
}

std::vector<uint32_t> rounded_codebook() {
  const std::span<const float> numbers = trellis_codebook();
  std::vector<uint32_t> words(numbers.size() / 4);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const auto code = static_cast<uint8_t>(std::lrint(numbers[i] / types::kTrellisUnit));
    words[i / 4] |= uint32_t{code} << 8 * (i % 4);
  }
  return words;
}

}  // namespace

std::span<const float> trellis_codebook() {
  static const auto kNumbers = [] {
    std::array<float, 2 * types::kTrellisPoints> numbers{};
    static_assert(kGyroCodebook.size() == 4 * numbers.size());
    for (const char* digits = kGyroCodebook.data(); float& number : numbers) {
      uint16_t bits = 0;
      digits = std::from_chars(digits, digits + 4, bits, 16).ptr;
      number = f16_to_float(bits);
    }
    return numbers;
  }();
  return kNumbers;
}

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
  if (is_trellis(type)) {
    static const std::vector<uint32_t> kRounded = rounded_codebook();
    return kRounded;
  }
  return with_decoder(type, []<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) {
      return grid_words(Decoder::kGrid);
    } else {
      return std::span<const uint32_t>();
    }
  });
}

}  // namespace lode
