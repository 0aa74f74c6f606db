// Strata's NVFP4 downloads keep some of a model's tensors in files beside its GGUF:
//
//   pack/experts.bin       the routed experts, without a header
//   ple-*.gguf             the n-gram table
//   token-embd-*.gguf      a more precise embedding
#pragma once

#include "formats/gguf.hpp"
#include "model/config.hpp"

namespace lode {

/// Gives a model that lacks its experts or its table the tensors of those files. A model that is
/// whole takes nothing from its folder.
void attach_strata_pack(Gguf& model, const Config& config);

/// Whether this is one of the scales with which NVIDIA's engines round an expert's input to FP4.
/// Lode's inputs have scales of their own.
inline bool is_input_scale(const Tensor& tensor) {
  return tensor.name.ends_with("_exps.input_scale");
}

}  // namespace lode
