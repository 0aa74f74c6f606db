#include "cpu/device.hpp"

#include "cpu/backend.hpp"
#include "cpu/tower.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace lode::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, const Level& level)
      : threads_(threads > 0 ? threads : physical_cores()), level_(level) {}

  std::string name() const override { return fmt::format("CPU ({})", level_.name); }
  size_t free_bytes() const override { return free_ram_bytes(); }
  int prompt_rows() const override { return 512; }

  size_t working_bytes(const Shape& shape, const Capacity& capacity) const override {
    return CpuBackend::working_bytes(shape, capacity, threads_);
  }

  size_t weight_bytes(const Matrix& weights, Use use) const override {
    return WeightStore::bytes(weights, use);
  }

  size_t expert_bytes(const Matrix& weights) const override { return weights.bytes(); }

  std::shared_ptr<TowerOps> open_tower() override {
    return std::make_shared<CpuTower>(threads_, *level_.kernels);
  }

  std::unique_ptr<Backend> open(const Shape& shape, const Capacity& capacity) override {
    working_bytes(shape, capacity);  // for its refusals
    return std::make_unique<CpuBackend>(shape, capacity, threads_, *level_.kernels);
  }

 private:
  int threads_;
  Level level_;
};

#ifdef __x86_64__
/// Not every compiler's __builtin_cpu_supports knows these two.
bool has_f16c() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
}

bool has_avx_vnni() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
}
#endif

}  // namespace

std::vector<Level> supported_levels() {
  std::vector<Level> levels;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c()) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
      levels.push_back({"AVX-512 VNNI", &avx512::kKernels});
    }
    if (has_avx_vnni()) levels.push_back({"AVX-VNNI", &avx_vnni::kKernels});
    levels.push_back({"AVX2", &avx2::kKernels});
  }
#endif
  levels.push_back({"plain", &plain::kKernels});
  return levels;
}

std::unique_ptr<Device> open_cpu(int threads, const Level& level) {
  return std::make_unique<CpuDevice>(threads, level);
}

}  // namespace lode::cpu
