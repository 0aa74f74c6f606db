#include "cpu/experts.hpp"

#include "base/error.hpp"

namespace lode::cpu {

Experts::Experts(ThreadPool& pool) : pool_(pool) {}

void Experts::run(std::span<const ExpertTask> tasks) {
  fail("no kernels for {} experts on {} threads", tasks.size(), pool_.size());
}

}  // namespace lode::cpu
