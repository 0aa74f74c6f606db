#include "ops/host/arithmetic.hpp"

#include <algorithm>
#include <array>

#include "ops/host/rows.hpp"

namespace lode::host {

// The order of the additions is spelled out, so the width of the registers cannot change the sum.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
float dot(Vector a, Vector b) {
  constexpr size_t kSums = 32;
  std::array<float, kSums> sums{};
  const size_t whole = a.size() / kSums * kSums;
  for (size_t i = 0; i < whole; i += kSums) {
    for (size_t j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
  }
  std::array<float, 4> folded{};
  for (size_t i = 0; i < kSums; i += folded.size()) {
    for (size_t j = 0; j < folded.size(); ++j) folded[j] += sums[i + j];
  }
  float sum = (folded[0] + folded[2]) + (folded[1] + folded[3]);
  for (size_t i = whole; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(std::span<float> sum, float factor, Vector values) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * values[i];
}

void rms(Vector x, Vector weight, float epsilon, std::span<float> out) {
  const float scale = 1 / std::sqrt(dot(x, x) / static_cast<float>(x.size()) + epsilon);
  for (size_t i = 0; i < x.size(); ++i) out[i] = x[i] * scale * weight[i];
}

void stream_rms(Vector x, Vector weight, int width, float epsilon, std::span<float> out) {
  for (int c = 0; product(c, width) < x.size(); ++c) {
    rms(part(x, c, width), part(weight, c, width), epsilon, part(out, c, width));
  }
}

void softmax(std::span<float> values) {
  const float largest = std::ranges::max(values);
  double total = 0;
  for (float& value : values) total += value = std::exp(value - largest);
  for (float& value : values) value /= static_cast<float>(total);
}

}  // namespace lode::host
