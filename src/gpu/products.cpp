#include "gpu/products.hpp"

#include <algorithm>

#include "gpu/multiply.hpp"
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
    target.factor.matrix.groups /= product.slices;
    target.factor.matrix.patches /= product.slices;
    target.out = product.out + width;
    width += matrix.rows;
  }
  std::ranges::stable_sort(targets_of(products), {},
                           [](const Target& target) { return target.factor.matrix.rows; });

  Work work = {.stage = product.stage, .grid = {.z = product.slices}};
  for (Target& target : targets_of(products)) {
    target.stride = product.stride != 0 ? product.stride : width;
    work.weight_bytes += size_of(target.factor.matrix) * product.slices;
  }
  return work;
}

/// Numbers the blocks of weight rows, and returns how many there are.
int number_blocks(Products& products) {
  int blocks = 0;
  for (int i = 0; const Target& target : products.targets) {
    products.first_blocks[i++] = blocks;
    if (target.factor.matrix.rows != 0)
      blocks += ceil_div(target.factor.matrix.tiles(), 1 << target.tile_bits);
  }
  return blocks;
}

/// Gives a Project block its buffers, which fill `budget` bytes, and as many of `inputs` rows as
/// stay within `limit`. Returns what it takes.
int fit_block(Target& target, int inputs, int warps, int budget, int limit) {
  const DeviceMatrix matrix = target.factor.matrix;
  const int input_bytes =
      pitch_for(matrix.input_bytes()) + warps * kTileRows * static_cast<int>(sizeof(float));
  for (target.inputs = inputs;; target.inputs = ceil_div(target.inputs, 2)) {
    const int fixed = kZeroBytes + matrix.grid_bytes + target.inputs * input_bytes;
    target.factor = stream_patches(matrix, warps >> target.tile_bits, 1, (budget - fixed) / warps);
    const int bytes = fixed + warps * target.factor.buffer_bytes;
    if (bytes <= limit || target.inputs == 1) return bytes;
  }
}

}  // namespace

void project(const Pass& pass, const Product& product, const Deposit& deposit) {
  Project args = {};
  args.deposit = deposit;
  Work work = lay_out(product, args.products);
  const std::span<Target> targets = targets_of(args.products);

  // The matrices that take the largest one's form of input size the block, and the others fit in.
  const DeviceMatrix largest = targets.back().factor.matrix;
  const auto is_main = [&](const Target& target) {
    return target.factor.matrix.takes_codes == largest.takes_codes;
  };
  DeviceMatrix stacked = largest;
  stacked.rows = 0;
  for (const Target& target : targets) {
    if (!is_main(target)) continue;
    stacked.rows += target.factor.matrix.rows;
    stacked.patch_bytes = std::max(stacked.patch_bytes, target.factor.matrix.patch_bytes);
  }
  const Division division = divide(stacked, pass.card);
  for (Target& target : targets) target.tile_bits = is_main(target) ? division.tile_bits : 0;
  work.grid.y = number_blocks(args.products);

  // Blocks leave some room for those of the kernels before and after them.
  const int sharers = std::min(ceil_div(work.grid.y * work.grid.z, pass.card.multiprocessors), 3);
  const int budget =
      std::min(block_budget(sharers, pass.card), pass.card.shared_bytes * 9 / (sharers * 10));
  const int inputs = std::min(product.rows, kTileInputs);
  int bytes = 0;
  for (const bool main : {true, false}) {
    const int room = std::max(bytes, budget * 3 / 4);
    for (Target& target : targets) {
      if (is_main(target) != main) continue;
      bytes = std::max(bytes, fit_block(target, inputs, division.warps(), main ? budget : room,
                                        main ? pass.card.shared_bytes : room));
      work.grid.x = std::max(work.grid.x, ceil_div(product.rows, target.inputs));
    }
  }
  work.threads = division.warps() * kLanes;
  work.shared_bytes = bytes;
  if (inputs == 1) return pass.queue.add(ProjectOne{args}, work);
  if (inputs <= 4) return pass.queue.add(ProjectFour{args}, work);
  pass.queue.add(ProjectEight{args}, work);
}

void multiply(const Pass& pass, const Product& product) {
  if (pass.decodes()) return project(pass, product);
  multiply_prompt(pass, product);
}

void deposit_product(const Pass& pass, std::string_view stage, const DeviceMatrix& matrix,
                     const Input& input) {
  const Product product = {stage, {matrix}, input, pass.rows, pass.memory.branch};
  if (pass.decodes()) return project(pass, product, pass.deposit());
  multiply(pass, product);
  combine(pass, nullptr);
}

void combine(const Pass& pass, const float* routed) {
  constexpr int kThreads = 128;
  pass.queue.add(Combine{.stage = {},
                         .routed = routed,
                         .choices = routed != nullptr ? pass.memory.choices : nullptr,
                         .used = pass.shape.experts.used,
                         .deposit = pass.deposit()},
                 {"residual", {ceil_div(pass.shape.width, 4 * kThreads), pass.rows}, kThreads});
}

}  // namespace lode::gpu
