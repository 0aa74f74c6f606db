// A model's weights, arranged as the forward pass uses them.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "ops/operands.hpp"

namespace lode {

struct Block {
  std::optional<NgramWeights> ngram;
  ReadWeights mixer_input;
  std::variant<DeltaNetWeights, AttentionWeights> mixer;
  ReadWeights ffn_input;
  std::variant<FeedForwardWeights, ExpertWeights> ffn;
};

/// The multi-token prediction layer. Cell t joins the model's state at t with token t+1, and
/// predicts token t+2.
struct DraftLayer {
  JoinWeights join;
  Block block;
  ReadWeights head_input;
  Matrix head;
};

struct Weights {
  Matrix embedding;
  std::vector<Block> blocks;
  ReadWeights head_input;
  Matrix head;
  std::optional<DraftLayer> draft;
};

}  // namespace lode
