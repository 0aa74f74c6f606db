// Matrix products, spread over threads.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "base/thread_pool.hpp"
#include "cpu/kernels.hpp"
#include "ops/host/rows.hpp"
#include "ops/shape.hpp"

namespace lode::cpu {

using host::Rows;

/// out = weights · input
struct Projection {
  Weights weights;
  Rows out;
};

/// out = down rotate(silu(gate · in) ⊙ up · in; signs), by way of `hidden`.
struct FeedForward {
  Weights gate, up, down;
  Rows in, hidden, out;
  std::span<const float> signs{};
};

/// Where a result goes besides: X_c += g_c · result. Nowhere, if it has no rows.
struct Residual {
  Rows values;  // X
  Rows gains;   // g
};

/// Each call forks once for all the matrices that it is given, since a fork can cost as much as the
/// product of a small matrix with one row.
class Products {
 public:
  Products(const Shape& shape, const Capacity& capacity, const Kernels& kernels, ThreadPool& pool);
  /// For rows of up to `widest` values. Float weights need no room for rounded ones.
  Products(int widest, size_t rounded_bytes, const Kernels& kernels, ThreadPool& pool);
  static size_t bytes(const Shape& shape, const Capacity& capacity, int threads);

  /// Absent matrices are skipped.
  void project(Rows in, std::initializer_list<Projection> projections,
               const Residual& residual = {});
  void feed_forward(std::span<const FeedForward> networks, const Residual& residual = {});

 private:
  /// Rows of input, and their rounded form if a product needs it.
  struct Input {
    Rows values;
    RoundedGroup* groups = nullptr;

    /// The block that starts at row `first`, a multiple of kBlockRows.
    InputBlock block(int first) const;
  };

  struct Job {
    const Weights* weights;
    Input in;
    Rows out;
  };

  /// A task: some panels of a job's matrix, with one block of its input.
  struct Tile {
    int job;
    int first_row;
    int first_column;  // of the output
    int end_column;
  };

  Input with_room_to_round(Rows values, bool rounded);
  void round_row(const Input& input, int row) const;
  void round(std::span<const Input> inputs);
  void round_rotated(std::span<const FeedForward> networks);
  void cut_jobs_into_tiles();
  void run_jobs(const Residual& residual);
  void multiply(const Weights& weights, int first, const InputBlock& block, float* out, int stride,
                int thread) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  host::Arena rounded_;
  size_t workspace_bytes_;
  Pages workspaces_;  // by thread
  std::vector<Input> inputs_;
  std::vector<Job> jobs_;
  std::vector<Tile> tiles_;
};

}  // namespace lode::cpu
