// A coarse check that a device's kernels compute what the reference does. It finds broken kernels,
// drivers and cards; `lode verify` is the fine test.
#pragma once

#include "model/comparison.hpp"

namespace lode {

/// The largest error of any stage, relative to its values, over a short prompt and windows of
/// random tokens in slot 0. The share of the rows that go to wrong experts counts as one too, and
/// NaN stays NaN. Sound kernels reach 0.09 in the starter's attention, and broken ones about 1.
double largest_error(Runner& tested, Depth depth);

/// Throws if a sample of a freshly loaded model comes out wrong. A pass is noted in the state
/// folder, and holds for as long as the model and the device's fingerprint stay the same.
void require_sound_kernels(Runner& runner, const Device& device);

}  // namespace lode
