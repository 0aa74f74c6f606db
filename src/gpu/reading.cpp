#include "gpu/kernels/reading.hpp"

#include <algorithm>

#include "gpu/multiply.hpp"
#include "gpu/tiling.hpp"

namespace lode::gpu {
namespace {

struct Scratch {
  Scratch(Arena& arena, const Load& load) {
    const Shape& shape = load.shape;
    if (shape.low_rank == 0) return;
    if (load.decodes()) {
      sums = arena.take<float>(load.rows, shape.low_rank + kMaxStreams + 1, HyperSums::kSlices);
      return;
    }
    normalised = arena.take_either_input(load.rows, shape.residual_width());
    sums = arena.take<float>(HyperSums::kSlices, load.rows, shape.low_rank + kMaxStreams);
    low = arena.take_either_input(load.rows, shape.low_rank);
    normalised.codes = low.codes = nullptr;
  }

  float* sums = nullptr;
  Input normalised{}, low{};
};

struct Hyper {
  Hyper(const Pass& pass, const ReadWeights& weights)
      : norm(weights.norm),
        down(pass.store.describe(weights.down, Use::kPrecise)),
        inject(pass.store.describe(weights.inject, Use::kPrecise)),
        up(pass.store.describe(weights.up, Use::kPrecise)),
        gains(weights.inject ? pass.memory.gains : nullptr) {}

  Vector norm;
  DeviceMatrix down, inject, up;
  float* gains;
};

void normalise(const Pass& pass, Vector norm, const Input& out) {
  const Shape& shape = pass.shape;
  const int each = pass.decodes() ? 4 : 4 * Normalise::kFours;
  pass.queue.add(Normalise{{}, pass.values.residual, norm.data(), out, shape.width, shape.epsilon},
                 {.stage = "norm",
                  .grid = {shape.streams, pass.rows},
                  .threads = std::min(round_up(ceil_div(shape.width, each), kLanes), 1024),
                  .shared_bytes = sizeof(float) * kLanes,
                  .weight_bytes = norm.size_bytes()});
}

void read_decode(const Pass& pass, const Hyper& hyper, const Scratch& scratch) {
  const Shape& shape = pass.shape;
  const int row_tiles = ceil_div(pass.rows, kTileInputs);
  const int inputs = std::min(pass.rows, kTileInputs);
  const HyperSums sums = {pass.values.residual, hyper.norm.data(), pass.rows,   shape.width,
                          shape.streams,        shape.low_rank,    scratch.sums};

  HyperDown down = {{}, sums, {}, 0};
  for (int i = 0; const DeviceMatrix& matrix : {hyper.down, hyper.inject}) {
    const Factor& factor = down.factors[i++] = stream_patches(
        matrix, ceil_div(hyper.down.groups, HyperDown::kWarpGroups), 1,
        pass.card.shared_bytes / HyperDown::kMaxWarps - HyperDown::warp_bytes_before_panel(inputs));
    if (matrix.rows != 0)
      down.warp_bytes = std::max(down.warp_bytes,
                                 HyperDown::warp_bytes_before_panel(inputs) + factor.buffer_bytes);
  }
  const int warps = ceil_div(shape.width / kGroup, 2 * HyperDown::kWarpGroups);
  pass.queue.add(
      down,
      {.stage = "hyper-connection down",
       .grid = {row_tiles, shape.low_rank / kTileRows + (hyper.gains != nullptr ? 1 : 0),
                2 * shape.streams},
       .threads = warps * kLanes,
       .shared_bytes = static_cast<size_t>(warps * down.warp_bytes),
       .weight_bytes = hyper.norm.size_bytes() + size_of(hyper.inject) + size_of(hyper.down)});

  const int tiles = 2 * shape.streams;
  const int fixed = HyperUp::kResultBytes + inputs * pitch_for(hyper.up.input_bytes());
  const Factor up = stream_patches(hyper.up, 1, 1, (pass.card.shared_bytes - fixed) / tiles);
  pass.queue.add(HyperUp{{}, sums, up, shape.epsilon, pass.values.x, hyper.gains},
                 {.stage = "hyper-connection up",
                  .grid = {row_tiles, shape.width / kGroup},
                  .threads = HyperUp::kThreads,
                  .shared_bytes = static_cast<size_t>(fixed + tiles * up.buffer_bytes),
                  .weight_bytes = size_of(hyper.up)});
}

void read_prompt(const Pass& pass, const Hyper& hyper, const Scratch& scratch) {
  const Shape& shape = pass.shape;
  normalise(pass, hyper.norm, scratch.normalised);
  multiply(pass, {"hyper-connection down",
                  {hyper.down, hyper.inject},
                  scratch.normalised,
                  pass.rows,
                  scratch.sums,
                  shape.low_rank + kMaxStreams,
                  HyperSums::kSlices});
  pass.queue.add(
      HyperActivate{{}, scratch.sums, shape.low_rank, shape.streams, scratch.low, hyper.gains},
      {"activation", {pass.rows}, std::min(shape.low_rank, 1024)});
  multiply_mixing(pass, {"hyper-connection up", {hyper.up}, scratch.low, pass.rows},
                  scratch.normalised);
}

}  // namespace

size_t read_scratch(const Load& load) { return measure<Scratch>(load); }

void read(const Pass& pass, const ReadWeights& weights) {
  if (!weights.down) return normalise(pass, weights.norm, pass.values.x);
  Arena arena = pass.scratch();
  (pass.decodes() ? read_decode : read_prompt)(pass, Hyper(pass, weights), Scratch(arena, pass));
}

}  // namespace lode::gpu
