#pragma once

#include "formats/gguf.hpp"

namespace lode {

/// An ExpertFrame whose scales have not been read yet.
struct StoredFrame {
  std::vector<float> input_signs, hidden_signs;
  const Tensor* gate_scales = nullptr;
  const Tensor* up_scales = nullptr;
  const Tensor* down_scales = nullptr;

  bool is_empty() const {
    return input_signs.empty() && hidden_signs.empty() && gate_scales == nullptr &&
           up_scales == nullptr && down_scales == nullptr;
  }

  static std::vector<float> read(const Tensor* scales) {
    return scales != nullptr ? scales->floats() : std::vector<float>();
  }
};

}  // namespace lode
