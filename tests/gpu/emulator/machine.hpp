// Runs a block of a GPU kernel on the CPU, with a fiber for each of its threads.
//
// A lane runs until it must wait, and a warp until its block must. That is as far apart as threads
// may drift on a card, so a missing barrier gives a wrong result. So does a missing wait for a
// copy, since copies land as late as they may, and a read of memory that nothing wrote, which holds
// NaN.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "gpu/kernels/common.hpp"

namespace lode::gpu::emulator {

using Kernel = void (*)(const void* arguments);

/// Always true, so that it can initialise a constant.
bool register_kernel(std::string_view name, int most_threads, Kernel kernel);

void run_kernel(std::string_view name, const void* arguments, Extent grid, int threads,
                int shared_bytes);

struct Copy {
  void* to;
  const void* from;
  int batch;
};

/// What the running thread knows.
struct Thread {
  int index = 0;
  int count = 0;
  Extent block, grid;
  uint8_t* shared = nullptr;
  int products = 0;  // on the tensor cores
  int batches = 0;
  std::vector<Copy> copies;  // that have not landed
};

extern Thread* current;

void wait_for_block();
void wait_for_warp();

/// Hands `offer` to the warp, and returns every lane's. They stay valid until the next call.
using Offer = std::array<uint32_t, 6>;
const std::array<Offer, kLanes>& exchange(const Offer& offer);

}  // namespace lode::gpu::emulator
