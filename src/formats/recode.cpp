#include "formats/recode.hpp"

#include <array>
#include <cstring>

#include "formats/decoders.hpp"
#include "formats/grids.hpp"

namespace lode {
namespace {

constexpr int kOutWeights = types::Q8_0::kWeights;
constexpr int kOutBytes = types::Q8_0::kBytes;
constexpr int kScaleBytes = kOutBytes - kOutWeights;

constexpr bool fits(WeightType type) {
  using enum WeightType;
  return type == Q2_0 || type == Q4_0 || type == Q5_0 || type == IQ4_NL || type == Q8_0;
}

template <class Decoder>
void recode_group(const uint8_t* block, int group, const uint32_t* grid, std::byte* codes) {
  for (int quad = 0; quad < 4; ++quad) {
    const auto both = bits_as<std::array<uint8_t, 8>>(Decoder::codes(block, group, quad, grid));
    for (int i = 0; i < 8; ++i)
      codes[i / 4 * 16 + 4 * quad + i % 4] = static_cast<std::byte>(both[i] - Decoder::kZero);
  }
}

/// Unrolled, every place in the ring is a constant.
template <class Trellis>
  requires(is_trellis(Trellis::kType))
[[gnu::always_inline]] inline void recode_group(const uint8_t* __restrict block, int group,
                                                const uint32_t* __restrict grid,
                                                std::byte* __restrict codes) {
  constexpr int kGroupSteps = Trellis::kSteps * kOutWeights / Trellis::kWeights;
  const auto* points = reinterpret_cast<const std::byte*>(grid);
#pragma GCC unroll 16
  for (int i = 0; i < kGroupSteps; ++i) {
    const uint32_t window = Trellis::window(block, group * kGroupSteps + i);
#pragma GCC unroll 2
    for (int which = 0; which < Trellis::kStepPoints; ++which, codes += 2)
      std::memcpy(codes, points + size_t{2} * Trellis::point(window, which), 2);
  }
}

template <class Decoder>
void recode(const Matrix& weights, std::byte* out) {
  const uint32_t* grid = grid_words(weights.type).data();
  const auto* block = reinterpret_cast<const uint8_t*>(weights.data);
  for (const uint8_t* end = block + weights.bytes(); block != end; block += Decoder::kBytes) {
#pragma GCC unroll 4
    for (int group = 0; group < Decoder::kWeights / kOutWeights; ++group, out += kOutBytes) {
      std::memcpy(out, block, kScaleBytes);
      recode_group<Decoder>(block, group, grid, out + kScaleBytes);
    }
  }
}

}  // namespace

bool fits_q8_0(WeightType type) { return fits(type); }

Matrix recode_as_q8_0(const Matrix& weights, std::byte* out) {
  const auto recode_from = [&]<class Decoder>(Decoder) {
    if constexpr (fits(Decoder::kType) || is_trellis(Decoder::kType)) recode<Decoder>(weights, out);
  };
  is_trellis(weights.type) ? with_trellis(weights.type, recode_from)
                           : with_decoder(weights.type, recode_from);
  return {out, WeightType::Q8_0, weights.rows, weights.columns};
}

}  // namespace lode
