// The fast backend for processors.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ops/backend.hpp"

namespace lode::cpu {

struct Kernels;

/// A set of instructions, and the kernels that were compiled for it.
struct Level {
  std::string_view name;
  const Kernels* kernels = nullptr;
};

/// The levels that this processor can run, the fastest first.
std::vector<Level> supported_levels();

/// `threads` of 0 stands for physical_cores().
std::unique_ptr<Device> open_cpu(int threads, const Level& level = supported_levels().front());

}  // namespace lode::cpu
