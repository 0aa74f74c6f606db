// The host's side of each operation: it lays out scratch memory and queues kernels.
#pragma once

#include "gpu/memory.hpp"
#include "gpu/queue.hpp"
#include "gpu/weight_store.hpp"

namespace lode::gpu {

class HandOver;

/// What an operation's scratch memory depends on.
struct Load {
  const Shape& shape;
  Path path;
  int rows;
  int context;

  bool decodes() const { return path == Path::kDecode; }
};

/// A pass, as far as it has been queued. On the decode path nothing that is queued may depend on
/// positions, since it is replayed for others.
struct Pass : Load {
  const Card& card;
  const WeightStore& store;
  const Memory& memory;
  Queue& queue;
  int spans;
  const SpanEntry* span_table;
  RowValues values;
  int positions;                        // no row's position reaches this
  const HandOver* hand_over = nullptr;  // if the card holds only some of the routed experts
  const Ints4* places = nullptr;

  Arena scratch() const { return Arena(memory.scratch); }
  Deposit deposit() const {
    return {values.residual, shape.streams > 1 ? memory.gains : nullptr, memory.branch, shape.width,
            shape.streams};
  }
};

inline size_t size_of(const DeviceMatrix& matrix) {
  return static_cast<size_t>(matrix.rows) * matrix.tile_bytes() / kTileRows;
}

void embed(const Pass& pass, const Matrix& table);
/// `table_rows` are on the card.
void add_ngram(const Pass& pass, const NgramWeights& weights, const Matrix& table_rows);
void read(const Pass& pass, const ReadWeights& weights);
void delta_net(const Pass& pass, const DeltaNetWeights& weights);
void attention(const Pass& pass, const AttentionWeights& weights);
void feed_forward(const Pass& pass, const FeedForwardWeights& weights);
void experts(const Pass& pass, const ExpertWeights& weights);
void join(const Pass& pass, const JoinWeights& weights);
/// Fills Memory::last.
void keep_last(const Pass& pass, bool accepted_only);
/// Copies each span's latest `values` into a ring of kHistory positions.
void remember(const Pass& pass, const float* values, int width, int stride, float* history);

size_t ngram_scratch(const Load& load);
size_t read_scratch(const Load& load);
size_t delta_net_scratch(const Load& load);
size_t attention_scratch(const Load& load);
size_t feed_forward_scratch(const Load& load);
size_t experts_scratch(const Load& load);
size_t join_scratch(const Load& load);

}  // namespace lode::gpu
