// Routed experts straight from their file's layout, with the GPU's results (ops/expert_order.hpp).
#pragma once

#include <array>
#include <span>

#include "base/thread_pool.hpp"
#include "formats/matrix.hpp"
#include "ops/rounding.hpp"

namespace lode::cpu {

/// One row's use of an expert.
struct ExpertUse {
  const CodeGroup* input;
  float* out;
};

struct ExpertTask {
  std::array<Matrix, 3> matrices;  // gate, up and down, all quantised
  std::span<const ExpertUse> uses;
};

class Experts {
 public:
  explicit Experts(ThreadPool& pool);

  /// out = down (silu(gate input) ⊙ up input), for every use.
  void run(std::span<const ExpertTask> tasks);

 private:
  ThreadPool& pool_;
};

}  // namespace lode::cpu
