// Queues products on the prompt path.
#pragma once

#include "gpu/kernels/multiply.hpp"
#include "gpu/products.hpp"

namespace lode::gpu {

/// Rows sorted by expert, for products whose matrices are adopted stacks.
struct Grouping {
  const ExpertJob* jobs = nullptr;
  int job_count = 0;
  const int* order = nullptr;
  int fan_out = 1;
};

void multiply_prompt(const Pass& pass, const Product& product, const Grouping& grouping = {});

/// silu(gate x) ⊙ up x into `result`, for two matrices that take the same form of input.
void multiply_gated(const Pass& pass, const Product& product, const Input& result,
                    const Grouping& grouping = {});

/// The end of a hyper-connection: x from the low-rank input, `up` and U.
void multiply_mixing(const Pass& pass, const Product& product, const Input& normalised);

}  // namespace lode::gpu
