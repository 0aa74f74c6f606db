#pragma once

#include "gpu/kernels/linear_patch.cuh"

namespace lode::gpu {

/// Reads a patch of Q3_K with each run's level multiplied into its codes, which then just fit a
/// byte if they are negated. That halves the products and their scaling, and pays where many rows
/// of input share the unpacking. Its sums round otherwise than expert_order.hpp has it.
class FoldedPatch : public LinearPatch<types::Q3_K> {
  using Decoder = types::Q3_K;
  using Plain = LinearPatch<Decoder>;

 public:
  static constexpr int kRuns = 1;
  static constexpr float kUnit = -1;

  LODE_DEVICE static Operands codes(const uint8_t* patch, int pair, const uint32_t* grid) {
    constexpr uint32_t kOnes = 0x01010101;
    constexpr uint32_t kTops = 128 * kOnes;  // keep borrows within their bytes
    const uint32_t levels[2] = {Decoder::levels(block(patch, 0, 0), pair),
                                Decoder::levels(block(patch, 1, 0), pair)};
    Operands codes = Plain::codes(patch, pair, grid);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t level =
          types::permute_bytes(levels[i % 2], 0, 0x4440 + i / 2) - Decoder::kLevelBias;
      const uint32_t stored =
          (codes[i] >> (8 - Decoder::kCodeBits) & 7 * kOnes) ^ Decoder::kZero * kOnes;
      codes[i] = ((Decoder::kZero * kOnes - stored) * level + kTops) ^ kTops;
    }
    return codes;
  }

  LODE_DEVICE static float scale(const uint8_t* patch, int row, unsigned group, int /*run*/) {
    return Decoder::factor(block(patch, row, group));
  }
};

}  // namespace lode::gpu
