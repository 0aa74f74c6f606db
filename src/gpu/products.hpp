// Queues products of weight matrices with rows of input.
#pragma once

#include "gpu/operations.hpp"

namespace lode::gpu {

/// The products of several matrices with one input, side by side in each row of `out`.
struct Product {
  std::string_view stage;
  std::vector<DeviceMatrix> matrices;  // empty ones are passed over
  Input input;
  int rows = 0;
  float* out = nullptr;
  int stride = 0;  // of `out`; 0 for the sum of the matrices' rows
  /// Leaves sums over this many slices of the columns: [slices, rows, stride]. That gives few, long
  /// rows of weights enough blocks. On the decode path, slices must be equal, and whole patches.
  int slices = 1;
};

/// On the decode path, whatever the pass's path is.
void project(const Pass& pass, const Product& product, const Deposit& deposit = {});

/// On the pass's path.
void multiply(const Pass& pass, const Product& product);

/// Ends a branch: y = matrix · input, and X_c += g_c y.
void deposit_product(const Pass& pass, std::string_view stage, const DeviceMatrix& matrix,
                     const Input& input);

/// On the prompt path, deposits y from Memory::branch, mixed with the `routed` experts' if any.
void combine(const Pass& pass, const float* routed);

}  // namespace lode::gpu
