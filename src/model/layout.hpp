// The names and shapes of each architecture's tensors.
#pragma once

#include "model/config.hpp"
#include "model/tensor_reader.hpp"
#include "model/weights.hpp"

namespace lode {

/// Everything but the draft layer and the n-gram table.
Weights read_weights(TensorReader& reader, const Config& config);

/// `config.draft` says which kind of layer to expect. It shares what it lacks with `model`.
DraftLayer read_draft_layer(TensorReader& reader, const Config& config, const Weights& model);

}  // namespace lode
