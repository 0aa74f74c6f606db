#pragma once

namespace lode::host {

/// One value head's input at one position. The symbols are those of DeltaNetWeights.
struct DeltaStep {
  const float* q;
  const float* k;
  const float* v;
  float beta;
  float gamma;
};

}  // namespace lode::host
