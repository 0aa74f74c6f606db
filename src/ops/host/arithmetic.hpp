// The functions of operands.hpp, in plain float32.
#pragma once

#include <cmath>
#include <span>

#include "ops/operands.hpp"

namespace lode::host {

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
inline float silu(float x) { return x * sigmoid(x); }
inline float softplus(float x) { return std::fmax(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

float dot(Vector a, Vector b);

/// sum += factor · values
void add_scaled(std::span<float> sum, float factor, Vector values);

/// out = rms(x; weight). `out` may be `x`.
void rms(Vector x, Vector weight, float epsilon, std::span<float> out);

/// out = srms(x; weight), for streams of `width` values. `out` may be `x`.
void stream_rms(Vector x, Vector weight, int width, float epsilon, std::span<float> out);

void softmax(std::span<float> values);

}  // namespace lode::host
