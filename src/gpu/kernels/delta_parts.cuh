// What DeltaNet's two paths share. A warp takes a head, and each lane four channels of it.
#pragma once

#include "gpu/kernels/delta_net.hpp"
#include "gpu/kernels/staging.cuh"

namespace lode::gpu {

enum Part : uint8_t { kQuery, kKey, kValue, kGate, kRates };

/// Where a row of the projections has a value head's `part`.
LODE_DEVICE int column_of(const DeltaLayer& layer, int head, int part) {
  constexpr int kHead = DeltaLayer::kHead;
  if (part < kValue) return (part * layer.key_heads + head % layer.key_heads) * kHead;
  const int first = (2 * layer.key_heads + (part - kValue) * layer.value_heads) * kHead;
  return first + head * (part == kRates ? 1 : kHead);
}

/// From each channel's taps, and u of the row and those before it.
LODE_DEVICE Floats4 convolve(const Floats4 (&taps)[4], const Floats4* inputs) {
  Floats4 out;
#pragma unroll
  for (int c = 0; c < 4; ++c)
    out[c] = silu(dot(taps[c], {{inputs[0][c], inputs[1][c], inputs[2][c], inputs[3][c]}}));
  return out;
}

/// What scales a query or a key to its length.
LODE_DEVICE float length_factor(const Floats4& head, int part) {
  return quick_inverse_root((part == kQuery ? DeltaLayer::kHead : 1) *
                            (lane_sum(dot(head, head)) + 1e-6F));
}

/// ln γ
LODE_DEVICE float log_decay(float alpha, float decay, float bias) {
  const float x = alpha + bias;
  return decay * (x > 20 ? x : log1pf(quick_exp(x)));
}

/// Norms and gates a row's Sᵀ q, and stores it.
LODE_DEVICE void finish_head(const DeltaLayer& layer, int row, int head, Floats4 values,
                             const Floats4& norm, const Floats4& gates) {
  const float factor = inverse_rms(lane_sum(dot(values, values)), DeltaLayer::kHead, layer.epsilon);
#pragma unroll
  for (int c = 0; c < 4; ++c)
    values[c] *= factor * (norm[c] * sigmoid(gates[c]) * (layer.silu_gate ? gates[c] : 1));
  store_four(layer.out, row, head * DeltaLayer::kHead + 4 * lane(), values);
}

}  // namespace lode::gpu
