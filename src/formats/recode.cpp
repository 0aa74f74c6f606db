#include "formats/recode.hpp"

#include <array>
#include <cstring>
#include <vector>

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

constexpr uint32_t kStates = 1U << types::kTrellisStateBits;

/// The codes of both points of each state. They outgrow the L1 cache, but one lookup in them is
/// still faster than a hash and two lookups in the codebook.
const uint32_t* state_codes() {
  static const auto kCodes = [] {
    const auto* points = reinterpret_cast<const uint8_t*>(grid_words(WeightType::TQ2_T).data());
    std::vector<uint32_t> codes(kStates);
    for (uint32_t state = 0; state < kStates; ++state) {
      for (const int which : {0, 1})
        codes[state] |= uint32_t{load<uint16_t>(points + 2 * types::TQ2_T::point(state, which))}
                        << 16 * which;
    }
    return codes;
  }();
  return kCodes.data();
}

/// Unrolled, every place in the ring is a constant.
template <class Trellis>
  requires(is_trellis(Trellis::kType))
[[gnu::always_inline]] inline void recode_group(const uint8_t* __restrict block, int group,
                                                const uint32_t* __restrict states,
                                                std::byte* __restrict codes) {
  constexpr int kGroupSteps = Trellis::kSteps * kOutWeights / Trellis::kWeights;
  constexpr int kStepCodes = kOutWeights / kGroupSteps;
#pragma GCC unroll 16
  for (int i = 0; i < kGroupSteps; ++i, codes += kStepCodes)
    std::memcpy(codes, &states[Trellis::window(block, group * kGroupSteps + i) % kStates],
                kStepCodes);
}

template <class Decoder>
void recode(const Matrix& weights, std::byte* out) {
  const uint32_t* grid = is_trellis(Decoder::kType) ? state_codes() : nullptr;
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
