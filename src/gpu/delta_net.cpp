#include <algorithm>

#include "gpu/kernels/delta_chunks.hpp"
#include "gpu/products.hpp"

namespace lode::gpu {
namespace {

struct Scratch {
  Scratch(Arena& arena, const Load& load) {
    const DeltaNetShape& shape = load.shape.delta_net;
    stride = round_up(shape.channels() + shape.value_heads * (shape.head_size + 2), 4);
    projected = arena.take<float>(load.rows, stride);
    heads = arena.take_either_input(load.rows, shape.value_heads * shape.head_size);
    if (load.decodes()) return;
    chunks.keys = arena.take<DeltaChunks::Keys>(DeltaChunks::most(load.rows), shape.key_heads);
    chunks.mixings =
        arena.take<DeltaChunks::Mixing>(DeltaChunks::most(load.rows), shape.value_heads);
    chunks.values = arena.take<float>(load.rows, shape.value_heads, shape.head_size);
  }

  int stride;
  float* projected;
  Input heads;
  DeltaChunks chunks{};
};

void queue_chunks(const Pass& pass, const DeltaLayer& layer, DeltaChunks chunks) {
  const int warps =
      std::min(2 + ceil_div(layer.value_heads, layer.key_heads), PrepareChunks::kMaxWarps);
  chunks.layer = layer;
  for (int span = 0; span < pass.spans; ++span) {
    chunks.span = pass.span_table + span;
    pass.queue.add(PrepareChunks{chunks}, {"delta net chunks",
                                           {layer.key_heads, DeltaChunks::most(pass.rows)},
                                           warps * kLanes,
                                           sizeof(PrepareChunks::Shared)});
    pass.queue.add(CarryState{chunks},
                   {"delta net",
                    {DeltaLayer::kHead / CarryState::kColumns, layer.value_heads},
                    CarryState::kThreads,
                    CarryState::kDepth * sizeof(CarryState::Chunk)});
  }
  pass.queue.add(GateHeads{{}, layer, chunks.values},
                 {"delta net gate",
                  {ceil_div(layer.value_heads, GateHeads::kWarps), pass.rows},
                  GateHeads::kWarps * kLanes});
}

}  // namespace

size_t delta_net_scratch(const Load& load) { return measure<Scratch>(load); }

void delta_net(const Pass& pass, const DeltaNetWeights& weights) {
  const DeltaNetShape& shape = pass.shape.delta_net;
  const WeightStore& store = pass.store;
  Arena arena = pass.scratch();
  const Scratch scratch(arena, pass);
  const DeviceMatrix out = store.describe(weights.out);
  const DeltaLayer layer = {.states = pass.memory.delta_net[weights.index],
                            .projected = scratch.projected,
                            .stride = scratch.stride,
                            .key_heads = shape.key_heads,
                            .value_heads = shape.value_heads,
                            .conv = weights.conv.data(),
                            .decay = weights.decay.data(),
                            .decay_bias = weights.decay_bias.data(),
                            .norm = weights.norm.data(),
                            .epsilon = pass.shape.epsilon,
                            .silu_gate = shape.silu_gate,
                            .out = only_for(scratch.heads, out)};

  multiply(pass, {"mixer projections",
                  {store.describe(weights.qkv), store.describe(weights.gate),
                   store.describe(weights.alpha), store.describe(weights.beta)},
                  pass.values.x,
                  pass.rows,
                  scratch.projected,
                  scratch.stride});
  if (pass.decodes()) {
    pass.queue.add(
        DeltaNet{{}, layer, pass.span_table},
        {.stage = "delta net",
         .grid = {shape.value_heads, pass.spans},
         .threads = DeltaNet::kThreads,
         .shared_bytes = sizeof(DeltaNet::Shared),
         .weight_bytes = weights.conv.size_bytes() +
                         2 * sizeof(DeltaState::matrix) * shape.value_heads * pass.spans});
  } else {
    queue_chunks(pass, layer, scratch.chunks);
  }
  deposit_product(pass, "mixer output", out, scratch.heads);
}

}  // namespace lode::gpu
