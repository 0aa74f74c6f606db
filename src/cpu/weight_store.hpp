// The matrices that the CPU backend has adopted.
#pragma once

#include <deque>
#include <vector>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "cpu/kernels.hpp"
#include "ops/backend.hpp"

namespace lode::cpu {

class WeightStore {
 public:
  WeightStore(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  /// The RAM that a matrix needs, whether as a copy or as pages of its file.
  static size_t bytes(const Matrix& weights, Use use);

  /// The result's `data` is a handle, for `find`.
  Matrix adopt(const Matrix& weights, Use use);
  static const Weights& find(const Matrix& adopted) {
    return *reinterpret_cast<const Weights*>(adopted.data);
  }
  /// One matrix of a stack, which stays in its file.
  static Weights expert(const MatrixStack& stack, int index, Vector scales = {});

  static void look_up(const Weights& table, int row, std::span<float> out);

 private:
  std::byte* allocate(size_t bytes);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::deque<Weights> adopted_;
  std::vector<Pages> slabs_;  // shared by many matrices, so that small ones get huge pages too
  size_t slab_used_ = 0;
};

}  // namespace lode::cpu
