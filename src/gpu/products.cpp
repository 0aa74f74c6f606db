#include "gpu/products.hpp"

#include <algorithm>

#include "base/error.hpp"

#include "gpu/tiling.hpp"

namespace lode::gpu {
namespace {

using Target = Products::Target;

std::span<Target> targets_of(Products& products) {
  return {products.targets, std::ranges::find(products.targets, 0, [](const Target& target) {
            return target.factor.matrix.rows;
          })};
}

/// Small matrices come first: theirs tend to be the slowest blocks, and should not start last.
Work lay_out(const Product& product, Products& products) {
  products.input = product.input;
  products.rows = product.rows;
  int width = 0;
  for (int count = 0; const DeviceMatrix& matrix : product.matrices) {
    if (matrix.rows == 0) continue;
    Target& target = products.targets[count++];
    target.factor.matrix = matrix;
    target.out = product.out + width;
    width += matrix.rows;
  }
  std::ranges::stable_sort(targets_of(products), {},
                           [](const Target& target) { return target.factor.matrix.rows; });

  Work work = {.stage = product.stage, .grid = {}};
  for (Target& target : targets_of(products)) {
    target.stride = product.stride != 0 ? product.stride : width;
    work.weight_bytes += size_of(target.factor.matrix);
  }
  return work;
}

/// Numbers the blocks of weight rows, and returns how many there are.
int number_blocks(Products& products) {
  int blocks = 0;
  for (int i = 0; const Target& target : products.targets) {
    products.first_blocks[i++] = blocks;
    if (target.factor.matrix.rows != 0) blocks += ceil_div(target.factor.matrix.rows, target.rows);
  }
  return blocks;
}

Work lay_out_prompt(const Product& product, Multiply& args) {
  Work work = lay_out(product, args.products);
  work.threads = Multiply::kWarps * kLanes;
  for (Target& target : targets_of(args.products)) {
    target.factor = prompt_factor(target.factor.matrix);
    target.rows = Multiply::kRows;
    work.shared_bytes = std::max<size_t>(work.shared_bytes, prompt_bytes(target.factor));
  }
  work.grid.x = number_blocks(args.products);
  return work;
}

/// Gives a Project block of `target.inputs` rows of input its panels, and returns its shared
/// memory apart from them.
int fit_panels(Target& target, int warps, int budget) {
  const DeviceMatrix matrix = target.factor.matrix;
  const int row_bytes = pitch_for(matrix.input_bytes(matrix.groups)) +
                        warps * target.rows * static_cast<int>(sizeof(float));
  const int fixed = matrix.grid_bytes + target.inputs * row_bytes;
  target.factor = stream_columns(matrix, groups_each(matrix, warps), target.rows / kTileRows,
                                 (budget - fixed) / warps);
  return fixed;
}

/// Gives a block as many of `inputs` rows as stay within `limit` bytes, and returns what it takes.
int fit_block(Target& target, int inputs, int warps, int budget, int limit) {
  for (target.inputs = inputs;; target.inputs = ceil_div(target.inputs, 2)) {
    const int fixed = fit_panels(target, warps, budget);
    if (target.inputs == 1) target.factor = within(target.factor, (limit - fixed) / warps);
    const int bytes = fixed + warps * target.factor.buffer_bytes;
    if (bytes <= limit || target.inputs == 1) return bytes;
  }
}

}  // namespace

void project(const Pass& pass, const Product& product, const Deposit& deposit) {
  constexpr int kMostTiles = 8;
  constexpr int kResidentWarps = 15;  // on a multiprocessor, which leaves room for the next kernel
  Project args = {};
  args.deposit = deposit;
  Work work = lay_out(product, args.products);
  const std::span<Target> targets = targets_of(args.products);
  const DeviceMatrix largest = targets.back().factor.matrix;
  const auto is_main = [&](const Target& target) {
    return target.factor.matrix.takes_codes == largest.takes_codes;
  };
  const int warps = warps_for(largest, pass.card);
  const int inputs = std::min(product.rows, kTileInputs);

  // Blocks take more tiles each until all of them are on the card at once.
  const int together = std::max(kResidentWarps / warps, 2);
  for (int tiles = 1; tiles <= kMostTiles; ++tiles) {
    for (Target& target : targets) target.rows = (is_main(target) ? tiles : 1) * kTileRows;
    work.grid.y = number_blocks(args.products);
    if (work.grid.y * ceil_div(product.rows, inputs) <= together * pass.card.multiprocessors) break;
  }

  // The matrices that take the largest one's form of input size the block, and the others fit in.
  const int resident = std::min(together, ceil_div(work.grid.y, pass.card.multiprocessors));
  const int budget = block_budget(resident, pass.card);
  int bytes = 0;
  for (const bool main : {true, false}) {
    const int room = std::max(bytes, budget * 3 / 4);
    for (Target& target : targets) {
      if (is_main(target) != main) continue;
      bytes = std::max(bytes, fit_block(target, inputs, warps, main ? budget : room,
                                        main ? pass.card.shared_bytes : room));
      work.grid.x = std::max(work.grid.x, ceil_div(product.rows, target.inputs));
    }
  }
  if (bytes > pass.card.shared_bytes) {
    reject("rows of {} weights are too long for the {}: use --device cpu", largest.groups * kGroup,
           pass.card.name);
  }
  work.threads = warps * kLanes;
  work.shared_bytes = bytes;
  if (product.rows == 1) {
    pass.queue.add(ProjectOne{args}, work);
  } else {
    pass.queue.add(args, work);
  }
}

void multiply(const Pass& pass, const Product& product) {
  if (pass.decodes()) return project(pass, product);
  Multiply args = {};
  args.fan_out = 1;
  Work work = lay_out_prompt(product, args);
  work.grid.y = ceil_div(product.rows, Multiply::kInputs);
  pass.queue.add(args, work);
}

void multiply_experts(const Pass& pass, const Product& product, const Grouping& grouping) {
  Multiply args = {{}, grouping.jobs, grouping.order, grouping.fan_out, {}};
  Work work = lay_out_prompt(product, args);
  work.grid.y = grouping.job_count;
  work.weight_bytes *= std::min(pass.shape.experts.count, product.rows);
  pass.queue.add(args, work);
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
