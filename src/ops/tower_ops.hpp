// The seam between the vision tower (model/) and the arithmetic that takes nearly all its time.
#pragma once

#include <memory>

#include "base/thread_pool.hpp"
#include "formats/matrix.hpp"
#include "ops/host/rows.hpp"

namespace lode {

/// Works on host memory, and keeps nothing but its threads from call to call. No result depends on
/// their number.
class TowerOps {
 public:
  explicit TowerOps(int threads) : pool_(threads) {}
  virtual ~TowerOps() = default;

  /// out = weights in, row by row. The weights are as in their file, and of any width.
  virtual void multiply(const Matrix& weights, host::Rows in, host::Rows out) = 0;

  /// Attention of every row to every row. A row of `qkv` is q ‖ k ‖ v, each of `heads` heads of d:
  ///
  ///     out_h = Σ_j softmax_j(q_h · k_{j,h} / sqrt(d)) v_{j,h}
  virtual void attend(host::Rows qkv, int heads, host::Rows out) = 0;

  ThreadPool& pool() { return pool_; }

 private:
  ThreadPool pool_;
};

/// Plain float32.
std::unique_ptr<TowerOps> open_reference_tower(int threads);

}  // namespace lode
