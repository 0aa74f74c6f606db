// The kernels that work on one row.
#include <cmath>

#include "cpu/kernels/simd.hpp"

LODE_BEGIN_KERNELS
namespace {

/// The recurrence on `Vectors` registers' worth of the state's columns, which are independent. The
/// second sweep finds them in the first-level cache.
template <int Vectors>
LODE_INLINE void recur_columns(const host::DeltaStep& step, int size, int first, float* state,
                               float* out) {
  Floats change[Vectors] = {};  // Sᵀ k, and then β (v - γ Sᵀ k)
  for (int i = 0; i < size; ++i) {
    LODE_UNROLL
    for (int n = 0; n < Vectors; ++n) {
      change[n] = fma(load(state + i * size + first + n * kLanes), splat(step.k[i]), change[n]);
    }
  }
  LODE_UNROLL
  for (int n = 0; n < Vectors; ++n) {
    change[n] = step.beta * (load(step.v + first + n * kLanes) - step.gamma * change[n]);
  }

  const Floats gamma = splat(step.gamma);
  Floats result[Vectors] = {};
  for (int i = 0; i < size; ++i) {
    const Floats k = splat(step.k[i]);
    const Floats q = splat(step.q[i]);
    LODE_UNROLL
    for (int n = 0; n < Vectors; ++n) {
      float* const at = state + i * size + first + n * kLanes;
      const Floats updated = fma(k, change[n], gamma * load(at));
      store(at, updated);
      result[n] = fma(updated, q, result[n]);
    }
  }
  LODE_UNROLL
  for (int n = 0; n < Vectors; ++n) store(out + first + n * kLanes, result[n]);
}

}  // namespace

void round(const float* values, int groups, RoundedGroup* out, int stride) {
  for (int group = 0; group < groups; ++group, values += kGroup, out += stride) {
    const GroupRounding rounding(largest_magnitude(values, kGroup));
    LODE_UNROLL
    for (int run = 0; run < 2; ++run) {
      Ints codes[16 / kLanes];
      LODE_UNROLL
      for (int i = 0; i < 16 / kLanes; ++i) {
        codes[i] = to_nearest(load(values + 16 * run + i * kLanes) * rounding.inverse);
      }
      out->run_sums[run] = store_codes(out->codes + 16 * run, codes);
    }
    out->scale = rounding.scale;
    out->sum = out->run_sums[0] + out->run_sums[1];
  }
}

void gate_group(const float* gates, const float* ups, CodeGroup& out) {
  float values[kGroup];
  for (int i = 0; i < kGroup; i += kLanes) {
    const Floats gate = load(gates + i);
    store(values + i, gate / (1.0F + exp2<true>(gate * -kLog2E)) * load(ups + i));
  }
  RoundedGroup rounded;
  round(values, 1, &rounded, 1);
  const auto total = [&](int codes) { return rounded.scale * static_cast<float>(codes); };
  out = {{},
         rounded.scale,
         total(rounded.sum),
         {total(rounded.run_sums[0]), total(rounded.run_sums[1])}};
  std::memcpy(out.codes, rounded.codes, kGroup);
}

void normalise(const float* x, const float* weight, int size, float epsilon, float* out) {
  Floats squares{};
  for (int i = 0; i < size; i += kLanes) squares = fma(load(x + i), load(x + i), squares);
  const float scale = 1 / std::sqrt(reduce(squares, Add()) / static_cast<float>(size) + epsilon);
  for (int i = 0; i < size; i += kLanes) store(out + i, load(x + i) * scale * load(weight + i));
}

void apply_gate(Gate gate, const float* gates, const float* values, int size, float* out) {
  for (int i = 0; i < size; i += kLanes) {
    const Floats z = load(gates + i);
    store(out + i, load(values + i) * (gate == Gate::kSilu ? z * sigmoid(z) : sigmoid(z)));
  }
}

void add_scaled(float* sum, float factor, const float* values, int size) {
  for (int i = 0; i < size; i += kLanes) {
    store(sum + i, fma(splat(factor), load(values + i), load(sum + i)));
  }
}

void convolve(std::span<const float* const> inputs, const float* weights, int size, float* out) {
  for (int i = 0; i < size; i += kLanes) {
    Floats sum{};
    for (size_t j = 0; j < inputs.size(); ++j) {
      sum = fma(load(weights + j * size + i), load(inputs[j] + i), sum);
    }
    store(out + i, sum * sigmoid(sum));
  }
}

void recur(const host::DeltaStep& step, int size, float* state, float* out) {
  constexpr int kVectors = 4;
  int first = 0;
  for (; first + kVectors * kLanes <= size; first += kVectors * kLanes) {
    recur_columns<kVectors>(step, size, first, state, out);
  }
  for (; first < size; first += kLanes) recur_columns<1>(step, size, first, state, out);
}

LODE_END_KERNELS
