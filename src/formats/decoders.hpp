// The list of decoders, and dispatch from a WeightType to its decoder. types/block.hpp says what a
// decoder offers.
#pragma once

#include "formats/types/floats.hpp"
#include "formats/types/iq1_m.hpp"
#include "formats/types/iq1_s.hpp"
#include "formats/types/iq2_s.hpp"
#include "formats/types/iq2_xs.hpp"
#include "formats/types/iq2_xxs.hpp"
#include "formats/types/iq3_s.hpp"
#include "formats/types/iq3_xxs.hpp"
#include "formats/types/iq4_nl.hpp"
#include "formats/types/iq4_xs.hpp"
#include "formats/types/nvfp4.hpp"
#include "formats/types/q2_0.hpp"
#include "formats/types/q2_k.hpp"
#include "formats/types/q3_k.hpp"
#include "formats/types/q4_0.hpp"
#include "formats/types/q4_1.hpp"
#include "formats/types/q4_k.hpp"
#include "formats/types/q5_0.hpp"
#include "formats/types/q5_1.hpp"
#include "formats/types/q5_k.hpp"
#include "formats/types/q6_k.hpp"
#include "formats/types/q8_0.hpp"
#include "formats/types/trellis.hpp"

// clang-format off
#define LODE_SCALAR_TYPES(X) X(F32) X(F16) X(BF16) X(I8)
#define LODE_QUANTISED_TYPES(X)                                                        \
  X(Q2_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) \
  X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(IQ4_NL) X(IQ4_XS) X(NVFP4)
#define LODE_WEIGHT_TYPES(X) LODE_SCALAR_TYPES(X) LODE_QUANTISED_TYPES(X)
#define LODE_TRELLIS_TYPES(X) X(TQ2_T) X(TQK4) X(TQK5) X(TQK6) X(TQK7) X(TQP5) X(TQP6) X(TQP7)
// clang-format on

namespace lode {

template <class Decoder>
concept Quantised = Decoder::kWeights > 1;

#define LODE_CASE(Name)  \
  case WeightType::Name: \
    return action(types::Name{});

/// Calls `action` with an object of the decoder's type, for any but a trellis type.
template <class Action>
LODE_SHARED decltype(auto) with_decoder(WeightType type, Action&& action) {
  switch (type) {
    LODE_WEIGHT_TYPES(LODE_CASE)
    default:
      __builtin_unreachable();
  }
}

/// The same for the trellis types.
template <class Action>
LODE_SHARED decltype(auto) with_trellis(WeightType type, Action&& action) {
  switch (type) {
    LODE_TRELLIS_TYPES(LODE_CASE)
    default:
      __builtin_unreachable();
  }
}

#undef LODE_CASE

/// Turns the codes of one run of a block into weights.
template <Quantised Decoder>
class Dequantiser {
 public:
  LODE_SHARED Dequantiser(const uint8_t* block, int run) : scale_(Decoder::scale(block, run)) {
    if constexpr (Decoder::kHasOffset) offset_ = Decoder::offset(block, run);
  }

  LODE_SHARED float operator()(int8_t code) const {
    const float scaled = scale_ * static_cast<float>(code - Decoder::kZero);
    return Decoder::kHasOffset ? scaled + offset_ : scaled;
  }

 private:
  float scale_;
  float offset_ = 0;
};

}  // namespace lode
