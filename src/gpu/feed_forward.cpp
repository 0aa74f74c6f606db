#include <algorithm>
#include <numeric>

#include "gpu/hand_over.hpp"
#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/rotate.hpp"
#include "gpu/multiply.hpp"
#include "gpu/tiling.hpp"
#include "ops/rotation.hpp"

namespace lode::gpu {
namespace {

struct Matrices {
  Matrices(const WeightStore& store, const FeedForwardWeights& weights)
      : gate(store.describe(weights.gate)),
        up(store.describe(weights.up)),
        down(store.describe(weights.down)) {}

  DeviceMatrix gate, up, down;
};

struct DenseScratch {
  DenseScratch(Arena& arena, const Load& load)
      : products(arena.take<float>(load.rows, 2, load.shape.ffn_width)),
        hidden(arena.take_either_input(load.rows, load.shape.ffn_width)) {}

  float* products;
  Input hidden;
};

struct ExpertScratch {
  ExpertScratch(Arena& arena, const Load& load) : shared(arena, load) {
    const ExpertShape& shape = load.shape.experts;
    logits = arena.take<float>(Route::kMaxSlices, load.rows, shape.count + 1);
    if (load.decodes()) {
      hidden = arena.take_input(load.rows * (shape.used + 1),
                                std::max(shape.width, load.shape.ffn_width));
      rotated = arena.take_input(load.rows, load.shape.width);
      return;
    }
    const int choices = load.rows * shape.used;
    job_count = choices / Multiply::kInputs + std::min(shape.count, choices);
    jobs = arena.take<ExpertJob>(job_count);
    order = arena.take<int>(choices);
    products = arena.take<float>(choices, std::max(3 * shape.width, load.shape.width));
    unrotated = {nullptr,
                 reinterpret_cast<SplitGroup*>(products + size_t{2} * choices * shape.width),
                 shape.width / kGroup};
    hidden = arena.take_either_input(choices, shape.width);
  }

  DenseScratch shared;
  float* logits = nullptr;
  Input hidden{};
  Input rotated{};    // x, on the decode path
  Input unrotated{};  // `hidden`, on the prompt path. It lies in `products`, after those of gate
                      // and up
  int job_count = 0;
  ExpertJob* jobs = nullptr;
  int* order = nullptr;
  float* products = nullptr;  // of gate and up, and later of down
};

/// Rotates `rows` rows of input, passing over one after each `period`.
void rotate(const Pass& pass, Vector signs, const Input& from, const Input& to, int rows,
            int period) {
  const int runs = static_cast<int>(signs.size()) / kRotationRun;
  pass.queue.add(Rotate{{}, from, to, signs.data(), runs, rows, period},
                 {"rotation", {ceil_div(rows * runs, Rotate::kWarps)}, Rotate::kWarps * kLanes});
}

/// silu(gate x) ⊙ up x into `hidden`. Some ways there pass through `product.out`.
void expand(const Pass& pass, const Product& product, const Input& hidden,
            const Grouping& grouping = {}) {
  if (pass.decodes()) {
    project(pass, product);
  } else if (product.matrices[0].takes_codes == product.matrices[1].takes_codes) {
    return multiply_gated(pass, product, hidden, grouping);
  } else {
    multiply_prompt(pass, product, grouping);
  }
  const int width = hidden.groups * kGroup;
  const int threads = std::min(width, 256);
  pass.queue.add(Activate{{}, product.out, width, hidden},
                 {"activation", {product.rows, ceil_div(width, threads)}, threads});
}

Input expand(const Pass& pass, std::string_view stage, const Matrices& matrices,
             const DenseScratch& scratch) {
  const Input hidden = only_for(scratch.hidden, matrices.down);
  expand(pass, {stage, {matrices.gate, matrices.up}, pass.values.x, pass.rows, scratch.products},
         hidden);
  return hidden;
}

/// Their `data` are tables of the experts' addresses.
Matrices routed_matrices(const Pass& pass, const ExpertWeights& weights) {
  const auto [gate, up, down] = pass.hand_over != nullptr
                                    ? pass.hand_over->stacks(weights.index)
                                    : ExpertStacks{weights.gate, weights.up, weights.down};
  Matrices routed(pass.store, {gate.first, up.first, down.first});
  routed.gate.scales = weights.frame.gate_scales.data();
  routed.up.scales = weights.frame.up_scales.data();
  routed.down.scales = weights.frame.down_scales.data();
  if (pass.hand_over == nullptr) return routed;
  for (int m = 0; DeviceMatrix* matrix : {&routed.gate, &routed.up, &routed.down})
    matrix->data = reinterpret_cast<const uint8_t*>(pass.memory.inbox->addresses[m++]);
  return routed;
}

void route(const Pass& pass, const ExpertWeights& weights, const Matrices& routed, float* logits) {
  const ExpertShape& shape = pass.shape.experts;
  const int slices = std::gcd(pass.values.x.groups, Route::kMaxSlices);
  multiply(pass, {"router",
                  {pass.store.describe(weights.router, Use::kPrecise),
                   pass.store.describe(weights.shared_router, Use::kPrecise)},
                  pass.values.x,
                  pass.rows,
                  logits,
                  0,
                  slices});
  const auto table = [](const DeviceMatrix& stack) {
    return reinterpret_cast<const uint8_t* const*>(stack.data);
  };
  pass.queue.add(Route{{},
                       logits,
                       slices,
                       shape.count,
                       shape.used,
                       table(routed.gate),
                       table(routed.up),
                       table(routed.down),
                       pass.memory.choices},
                 {.stage = "routing",
                  .grid = {pass.rows},
                  .threads = round_up(shape.count, kLanes),
                  .shared_bytes = sizeof(Route::Shared)});
}

void experts_up(const Pass& pass, const Matrices& routed, const Matrices& shared,
                const Input& routed_input, const Input& hidden) {
  const int used = pass.shape.experts.used;
  constexpr int kResidentWarps = 32;
  const int parts = std::min(kExpertParts, routed.gate.patches);
  const int warps = 4 * parts;
  ExpertsUp args = {};
  args.choices = pass.memory.choices;
  args.used = used;
  args.follows_pull = pass.hand_over != nullptr;
  args.inputs[0] = routed_input;
  args.inputs[1] = pass.values.x;
  args.out = hidden;

  for (const Matrices* each : {&routed, &shared}) {
    const int up_room = each->up.type != each->gate.type ? ExpertsUp::room_bytes(each->up) : 0;
    args.room = std::max(args.room, ExpertsUp::room_bytes(each->gate) + up_room);
  }

  // The routed experts size the block, and the shared one fits in.
  const int fixed = kZeroBytes + args.room + static_cast<int>(sizeof(ExpertsUp::Results));
  int budget = (block_budget(kResidentWarps / warps, pass.card) - fixed) / warps;
  for (int kind = 0; const Matrices* each : {&routed, &shared}) {
    for (int i = 0; const DeviceMatrix& matrix : {each->gate, each->up}) {
      const Factor& factor = args.factors[kind][i++] = stream_patches(matrix, parts, 1, budget);
      args.buffer_bytes = std::max(args.buffer_bytes, factor.buffer_bytes);
    }
    budget = args.buffer_bytes;
    ++kind;
  }
  pass.queue.add(args, {.stage = "experts up",
                        .grid = {hidden.groups, pass.rows, used + 1},
                        .threads = warps * kLanes,
                        .shared_bytes = static_cast<size_t>(fixed + warps * args.buffer_bytes),
                        .weight_bytes = size_of(shared.gate) + size_of(shared.up) +
                                        used * (size_of(routed.gate) + size_of(routed.up))});
}

void experts_down(const Pass& pass, const DeviceMatrix& routed, const DeviceMatrix& shared,
                  const Input& hidden) {
  const int used = pass.shape.experts.used;
  const int warps = used + 1;
  constexpr int kTogether = 2;  // blocks on a multiprocessor
  const int all_tiles = pass.shape.width / kTileRows;
  const int tiles =
      std::min(ceil_div(all_tiles * pass.rows, kTogether * pass.card.multiprocessors), 2 * warps);
  ExpertsDown args = {{}, {}, pass.memory.choices, used, hidden, tiles, pass.deposit()};

  // The routed experts leave the shared one as much as each of them takes.
  int bytes = kZeroBytes + routed.grid_bytes + shared.grid_bytes +
              warps * tiles * kTileRows * static_cast<int>(sizeof(float));
  const auto fit = [&](const DeviceMatrix& matrix, int sharers) {
    return stream_patches(
        matrix, 1, tiles,
        (block_budget(kTogether, pass.card) - bytes) / sharers - matrix.input_bytes());
  };
  args.factors[0] = fit(routed, warps);
  bytes += used * ExpertsDown::warp_bytes(args.factors[0]);
  args.factors[1] = fit(shared, 1);
  pass.queue.add(
      args, {.stage = "experts down",
             .grid = {pass.rows, ceil_div(all_tiles, tiles)},
             .threads = warps * kLanes,
             .shared_bytes = static_cast<size_t>(bytes + ExpertsDown::warp_bytes(args.factors[1])),
             .weight_bytes = size_of(shared) + used * size_of(routed)});
}

void grouped_experts(const Pass& pass, const Matrices& routed, const Matrices& shared,
                     const ExpertFrame& frame, const ExpertScratch& scratch) {
  const ExpertShape& shape = pass.shape.experts;
  const int choices = pass.rows * shape.used;
  pass.queue.add(GroupChoices{{},
                              pass.memory.choices,
                              pass.rows,
                              shape.count,
                              shape.used,
                              scratch.order,
                              scratch.jobs,
                              scratch.job_count},
                 {"routing",
                  {},
                  GroupChoices::kThreads,
                  sizeof(uint32_t) * (GroupChoices::kThreads + 2 * kLanes)});
  const Input& x = pass.values.x;
  const Input shared_hidden = expand(pass, "shared expert", shared, scratch.shared);
  if (!frame.input_signs.empty()) rotate(pass, frame.input_signs, x, x, pass.rows, pass.rows);

  const bool rotates = !frame.hidden_signs.empty();
  const Input hidden = only_for(scratch.hidden, routed.down);
  expand(pass, {"experts up", {routed.gate, routed.up}, x, choices, scratch.products},
         rotates ? scratch.unrotated : hidden,
         {scratch.jobs, scratch.job_count, scratch.order, shape.used});
  if (rotates) rotate(pass, frame.hidden_signs, scratch.unrotated, hidden, choices, choices);
  multiply_prompt(pass, {"experts down", {routed.down}, hidden, choices, scratch.products},
                  {scratch.jobs, scratch.job_count, scratch.order, 1});
  multiply(pass, {"shared expert", {shared.down}, shared_hidden, pass.rows, pass.memory.branch});
  if (pass.hand_over != nullptr) pass.hand_over->queue_collect(pass, scratch.products);
  combine(pass, scratch.products);
}

}  // namespace

size_t feed_forward_scratch(const Load& load) { return measure<DenseScratch>(load); }
size_t experts_scratch(const Load& load) { return measure<ExpertScratch>(load); }

void feed_forward(const Pass& pass, const FeedForwardWeights& weights) {
  Arena arena = pass.scratch();
  const Matrices matrices(pass.store, weights);
  deposit_product(pass, "feed-forward down", matrices.down,
                  expand(pass, "feed-forward up", matrices, DenseScratch(arena, pass)));
}

void experts(const Pass& pass, const ExpertWeights& weights) {
  Arena arena = pass.scratch();
  const ExpertScratch scratch(arena, pass);
  const Matrices routed = routed_matrices(pass, weights);
  const Matrices shared(pass.store, weights.shared);
  const ExpertFrame& frame = weights.frame;

  Pass framed = pass;  // has the routed experts' input, which the host is given too
  if (pass.decodes() && !frame.input_signs.empty()) {
    framed.values.x = scratch.rotated;
    rotate(pass, frame.input_signs, pass.values.x, scratch.rotated, pass.rows, pass.rows);
  }
  route(pass, weights, routed, scratch.logits);
  if (pass.hand_over != nullptr) pass.hand_over->queue_fetch(framed, weights.index);
  if (!pass.decodes()) return grouped_experts(pass, routed, shared, frame, scratch);

  const int used = pass.shape.experts.used;
  const bool rotates = !frame.hidden_signs.empty();
  const Input hidden = only_for(scratch.hidden, routed.down, shared.down);
  experts_up(pass, routed, shared, framed.values.x, rotates ? scratch.hidden : hidden);
  if (rotates) rotate(pass, frame.hidden_signs, scratch.hidden, hidden, pass.rows * used, used);
  if (pass.hand_over != nullptr) pass.hand_over->queue_collect(pass);
  experts_down(pass, routed.down, shared.down, hidden);
}

}  // namespace lode::gpu
