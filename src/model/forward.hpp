// The forward pass of every architecture, on every backend.
#pragma once

#include <functional>

#include "model/weights.hpp"
#include "ops/backend.hpp"

namespace lode {

/// The operations that change the residual.
enum class Stage : uint8_t {
  kEmbedding,
  kNgram,
  kDeltaNet,
  kAttention,
  kFeedForward,
  kExperts,
  kJoin,
};

inline bool replaces_residual(Stage stage) {
  return stage == Stage::kEmbedding || stage == Stage::kJoin;
}
inline bool is_branch(Stage stage) { return !replaces_residual(stage) && stage != Stage::kNgram; }

/// Called after each stage. The draft layer's number is one more than the last layer's.
using Observer = std::function<void(int layer, Stage stage)>;

/// Runs the rows through every layer, which leaves them ready for Ops::head.
void forward(Ops& ops, const Weights& weights, const Observer& observe = {});

/// After `forward` or Ops::follow, runs the rows through the draft layer, which leaves them ready
/// for its head.
void forward_draft(Ops& ops, const Weights& weights, const Observer& observe = {});

/// A pass over a part of a prompt that is not its end: it only fills the sequence's state.
Program reading_program(const Weights& weights);

/// A step of a sweep. In the last layer it ends as `reading_program` does, or if it `samples`, as a
/// round of the last row without drafts.
Program step_program(const Weights& weights, int layer, bool samples);

/// Which tokens drafts are chosen from.
enum class DraftTokens : uint8_t {
  kAll,
  kCommon,  // a head of a quarter of the size
};

/// The ids below this are the common ones, since a BPE vocabulary is in the order of frequency.
int common_tokens(int vocabulary);

/// A round: a pass that samples the `rows` named, and then proposes `steps` drafts for each span.
/// With a draft layer it makes the rows' cells even for 0 steps, since later drafts attend to them.
Program round_program(const Weights& weights, HeadRows rows, int steps,
                      DraftTokens tokens = DraftTokens::kAll);

}  // namespace lode
