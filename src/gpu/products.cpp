#include "gpu/products.hpp"

#include <algorithm>
#include <utility>

#include "gpu/tiling.hpp"

namespace lode::gpu {
namespace {

using Target = Products::Target;

std::span<Target> targets_of(Products& products) {
  return {products.targets, static_cast<size_t>(products.count)};
}

/// Numbers the matrices' tiles, and returns how many there are. Small matrices come first: theirs
/// tend to be the slowest tiles, and should not be the last to start.
int lay_out(const Product& product, int tile_rows, Products& products, Work& work) {
  products.input = product.input;
  products.rows = product.rows;
  int width = 0;
  for (const DeviceMatrix& matrix : product.matrices) {
    if (matrix.rows == 0) continue;
    products.targets[products.count++] = {
        .factor = {matrix, {}, 0}, .out = product.out + width, .stride = 0, .first_tile = 0};
    products.grid_bytes = std::max(products.grid_bytes, grid_bytes(matrix));
    width += matrix.rows;
  }
  std::ranges::stable_sort(targets_of(products), {},
                           [](const Target& target) { return target.factor.matrix.rows; });

  int tiles = 0;
  for (Target& target : targets_of(products)) {
    target.stride = product.stride != 0 ? product.stride : width;
    target.first_tile = tiles;
    tiles += ceil_div(target.factor.matrix.rows, tile_rows);
    work.weights.push_back(range_of(target.factor.matrix));
  }
  return tiles;
}

Work lay_out_prompt(const Product& product, Multiply& args) {
  Work work = {.stage = product.stage, .grid = {}, .threads = Multiply::kWarps * kLanes};
  work.grid.x = lay_out(product, Multiply::kRows, args.products, work);
  for (Target& target : targets_of(args.products)) {
    target.factor = prompt_factor(target.factor.matrix);
    work.shared_bytes =
        std::max<size_t>(work.shared_bytes, args.products.grid_bytes + prompt_bytes(target.factor));
  }
  return work;
}

}  // namespace

void project(const Pass& pass, const Product& product, const Deposit& deposit) {
  Project args = {};
  args.deposit = deposit;
  Work work = {.stage = product.stage, .grid = {ceil_div(product.rows, kTileInputs)}};
  work.grid.y = lay_out(product, kTileRows, args.products, work);

  // The largest matrix shapes the block, and the others fit in.
  const std::span<Target> targets = targets_of(args.products);
  const DeviceMatrix largest = targets.back().factor.matrix;
  const int warps = warps_for(largest, pass.card);
  const int inputs = std::min(product.rows, kTileInputs);
  const int room =
      (block_budget(work.grid.x * work.grid.y, pass.card) - args.products.grid_bytes) / warps;
  int budget = 0;
  for (const Target& target : targets) {
    if (target.factor.matrix.takes_codes != largest.takes_codes) continue;
    budget = std::max(budget,
                      warp_bytes(share_columns(target.factor.matrix, warps, inputs, room), inputs));
  }
  for (Target& target : targets) {
    target.factor = share_columns(target.factor.matrix, warps, inputs, budget);
    args.warp_bytes = std::max(args.warp_bytes, warp_bytes(target.factor, inputs));
  }
  work.threads = warps * kLanes;
  work.shared_bytes = args.products.grid_bytes + warps * args.warp_bytes;
  if (product.rows == 1) {
    pass.queue.add(ProjectOne{args}, std::move(work));
  } else {
    pass.queue.add(args, std::move(work));
  }
}

void multiply(const Pass& pass, const Product& product) {
  if (pass.decodes()) return project(pass, product);
  Multiply args = {};
  args.fan_out = 1;
  Work work = lay_out_prompt(product, args);
  work.grid.y = ceil_div(product.rows, Multiply::kInputs);
  pass.queue.add(args, std::move(work));
}

void multiply_experts(const Pass& pass, const Product& product, const Grouping& grouping) {
  Multiply args = {.stage = {},
                   .products = {},
                   .jobs = grouping.jobs,
                   .order = grouping.order,
                   .fan_out = grouping.fan_out};
  Work work = lay_out_prompt(product, args);
  work.grid.y = grouping.job_count;
  const int touched = std::min(pass.shape.experts.count, product.rows);
  for (const ByteRange& one : std::exchange(work.weights, {}))
    work.expert_bytes += one.bytes * touched;
  pass.queue.add(args, std::move(work));
}

void deposit_product(const Pass& pass, std::string_view stage, const DeviceMatrix& matrix,
                     const Input& input) {
  const Product product = {stage, {matrix}, input, pass.rows, pass.memory.branch};
  if (pass.decodes()) return project(pass, product, pass.deposit());
  multiply(pass, product);
  combine(pass, nullptr);
}

void combine(const Pass& pass, const float* routed) {
  constexpr int kThreads = 256;
  pass.queue.add(Combine{.stage = {},
                         .own = pass.memory.branch,
                         .routed = routed,
                         .choices = routed != nullptr ? pass.memory.choices : nullptr,
                         .used = pass.shape.experts.used,
                         .deposit = pass.deposit()},
                 {"residual", {ceil_div(pass.shape.width, kThreads), pass.rows}, kThreads});
}

}  // namespace lode::gpu
