#include "model/forward.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace lode {
namespace {

void notify(const Observer& observe, int layer, Stage stage) {
  if (observe) observe(layer, stage);
}

void run_mixer(Ops& ops, const Block& block, int layer, const Observer& observe) {
  if (block.ngram) {
    ops.add_ngram(*block.ngram);
    notify(observe, layer, Stage::kNgram);
  }

  ops.read(block.mixer_input);
  if (const auto* delta_net = std::get_if<DeltaNetWeights>(&block.mixer)) {
    ops.delta_net(*delta_net);
    notify(observe, layer, Stage::kDeltaNet);
  } else {
    ops.attention(std::get<AttentionWeights>(block.mixer));
    notify(observe, layer, Stage::kAttention);
  }
}

void run_block(Ops& ops, const Block& block, int layer, const Observer& observe) {
  run_mixer(ops, block, layer, observe);
  ops.read(block.ffn_input);
  if (const auto* experts = std::get_if<ExpertWeights>(&block.ffn)) {
    ops.experts(*experts);
    notify(observe, layer, Stage::kExperts);
  } else {
    ops.feed_forward(std::get<FeedForwardWeights>(block.ffn));
    notify(observe, layer, Stage::kFeedForward);
  }
}

/// As much of the draft layer as later drafts attend to, which is its keys and values.
void keep_draft_cells(Ops& ops, const Weights& weights) {
  if (!weights.draft) return;
  ops.join(weights.draft->join);
  ops.read(weights.draft->block.mixer_input);
  AttentionWeights cells = std::get<AttentionWeights>(weights.draft->block.mixer);
  cells.query = {};
  ops.attention(cells);
}

}  // namespace

void forward(Ops& ops, const Weights& weights, const Observer& observe) {
  ops.embed(weights.embedding);
  notify(observe, 0, Stage::kEmbedding);
  for (int layer = 0; const Block& block : weights.blocks) run_block(ops, block, layer++, observe);
  ops.read(weights.head_input);
}

void forward_draft(Ops& ops, const Weights& weights, const Observer& observe) {
  if (!weights.draft) reject("the model has no draft layer: give its file to --mtp");
  const auto layer = static_cast<int>(weights.blocks.size());
  ops.join(weights.draft->join);
  notify(observe, layer, Stage::kJoin);
  run_block(ops, weights.draft->block, layer, observe);
  ops.read(weights.draft->head_input);
}

Program reading_program(const Weights& weights) {
  return {.key = 0, .body = [&weights](Ops& ops) {
            forward(ops, weights);
            keep_draft_cells(ops, weights);
          }};
}

Program step_program(const Weights& weights, int layer, bool samples) {
  return {.key = 0, .body = [&weights, layer, samples](Ops& ops) {
            if (layer == 0) ops.embed(weights.embedding);
            run_block(ops, weights.blocks[layer], layer, {});
            if (layer + 1 < std::ssize(weights.blocks)) return;
            ops.read(weights.head_input);
            if (samples) {
              ops.head(weights.head, HeadRows::kLast);
              ops.sample();
            }
            keep_draft_cells(ops, weights);
          }};
}

int common_tokens(int vocabulary) { return std::min(round_up(vocabulary / 4, 256), vocabulary); }

Program round_program(const Weights& weights, HeadRows rows, int steps, DraftTokens tokens) {
  const bool common = tokens == DraftTokens::kCommon && steps > 0;
  // Only decode rounds recur with the same number of rows, so only they are worth recording.
  const int key = rows == HeadRows::kAll ? 1 + 2 * steps + (common ? 1 : 0) : 0;
  return {.key = key,
          .body =
              [&weights, rows, steps, common](Ops& ops) {
                forward(ops, weights);
                ops.head(weights.head, rows);
                ops.sample();
                if (!weights.draft || steps == 0) return keep_draft_cells(ops, weights);

                forward_draft(ops, weights);
                const Matrix& head = weights.draft->head;
                for (int step = 0; step < steps; ++step) {
                  if (step > 0) {
                    ops.follow();
                    forward_draft(ops, weights);
                  }
                  ops.head(common ? head.slice(0, common_tokens(head.rows)) : head,
                           HeadRows::kLast);
                  ops.propose(step);
                }
              },
          .stem = 1};
}

}  // namespace lode
