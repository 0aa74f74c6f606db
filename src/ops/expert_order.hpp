// What a quantised expert computes. The CPU and the GPU keep to it bit for bit, so that it does not
// matter which of them has the expert.
//
// A row of weights meets the CodeGroups of its input in rising order. On the prompt path all are
// added to one chain, which is the row's sum. On the decode path group g is added to chain g mod 4.
// For each run of the group, with n the exact sum of (code - kZero) · the input's code:
//
//     chain = fma(float(n) · scale, the input's scale, chain)
//     chain = fma(offset, the input's total over the run, chain)       where the type has offsets
//
// The sum of four is (chain 0 + chain 2) + (chain 1 + chain 3). Rows of gate and up are first cut
// into kExpertParts parts of whole patches, whose sums are added in turn. Down's input is `gated`
// of those two, rounded as in rounding.hpp.
//
// In an ExpertFrame, the two sums are first multiplied by their scales. What is to be rotated is
// cut to the sum of two bfloat16 numbers, rotated as in rotation.hpp, and only then rounded.
#pragma once

#include "ops/rounding.hpp"

namespace lode {

inline constexpr int kExpertParts = 2;

/// The groups in a patch of a quantised type whose blocks have `block_weights`.
LODE_SHARED constexpr int patch_groups(int block_weights) {
  return block_weights > 4 * kGroup ? block_weights / kGroup : 4;
}

/// silu(gate) · up, from operations that every processor rounds alike.
LODE_SHARED float gated(float gate, float up) {
  const float exponent = fminf(fmaxf(gate * -1.44269504F, -126), 126);
  const float whole = rintf(exponent);
  const float rest = exponent - whole;
  // The Taylor series of 2^rest, which is good to 2e-7.
  float power = fmaf(1.54035304e-4F, rest, 1.33335581e-3F);
  power = fmaf(power, rest, 9.61812911e-3F);
  power = fmaf(power, rest, 5.55041087e-2F);
  power = fmaf(power, rest, 2.40226507e-1F);
  power = fmaf(power, rest, 6.93147181e-1F);
  power = fmaf(power, rest, 1);
  return gate / fmaf(power, bits_as<float>((static_cast<int>(whole) + 127) << 23), 1) * up;
}

}  // namespace lode
