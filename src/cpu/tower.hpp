// The vision tower's arithmetic, in terms of the products and the attention that text uses.
#pragma once

#include "cpu/kernels.hpp"
#include "ops/tower_ops.hpp"

namespace lode::cpu {

/// The tower's sizes are not multiples of what the kernels take, so it pads copies with zeros.
class CpuTower final : public TowerOps {
 public:
  CpuTower(int threads, const Kernels& kernels) : TowerOps(threads), kernels_(kernels) {}

  void multiply(const Matrix& weights, host::Rows in, host::Rows out) override;
  void attend(host::Rows qkv, int heads, host::Rows out) override;

 private:
  const Kernels& kernels_;
};

}  // namespace lode::cpu
