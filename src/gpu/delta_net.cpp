#include "gpu/products.hpp"

namespace lode::gpu {
namespace {

struct Scratch {
  Scratch(Arena& arena, const Load& load) {
    const DeltaNetShape& shape = load.shape.delta_net;
    stride = round_up(shape.channels() + shape.value_heads * (shape.head_size + 2), 4);
    projected = arena.take<float>(load.rows, stride);
    heads = arena.take_either_input(load.rows, shape.value_heads * shape.head_size);
  }

  int stride;
  float* projected;
  Input heads;
};

}  // namespace

size_t delta_net_scratch(const Load& load) { return measure<Scratch>(load); }

void delta_net(const Pass& pass, const DeltaNetWeights& weights) {
  const DeltaNetShape& shape = pass.shape.delta_net;
  const WeightStore& store = pass.store;
  Arena arena = pass.scratch();
  const Scratch scratch(arena, pass);
  const DeviceMatrix out = store.describe(weights.out);
  DeltaNet::State* states = pass.memory.delta_net[weights.index];

  multiply(pass, {"mixer projections",
                  {store.describe(weights.qkv), store.describe(weights.gate),
                   store.describe(weights.alpha), store.describe(weights.beta)},
                  pass.values.x,
                  pass.rows,
                  scratch.projected,
                  scratch.stride});
  pass.queue.add(DeltaNet{.stage = {},
                          .spans = pass.span_table,
                          .states = states,
                          .projected = scratch.projected,
                          .stride = scratch.stride,
                          .conv = weights.conv.data(),
                          .decay = weights.decay.data(),
                          .decay_bias = weights.decay_bias.data(),
                          .norm = weights.norm.data(),
                          .key_heads = shape.key_heads,
                          .epsilon = pass.shape.epsilon,
                          .silu_gate = shape.silu_gate,
                          .commits = !pass.decodes(),
                          .out = only_for(scratch.heads, out)},
                 {.stage = "delta net",
                  .grid = {shape.value_heads, pass.spans},
                  .threads = DeltaNet::kThreads,
                  .shared_bytes = sizeof(DeltaNet::Shared),
                  .weight_bytes = weights.conv.size_bytes() +
                                  2 * sizeof states->matrix * shape.value_heads * pass.spans});
  deposit_product(pass, "mixer output", out, scratch.heads);
}

}  // namespace lode::gpu
