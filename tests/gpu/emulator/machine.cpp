#include "gpu/emulator/machine.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/memory.hpp"

// Saves the callee-saved registers of x86-64 on this stack, and resumes another.
extern "C" void lode_switch_stack(void** save, void* resume);
asm(R"(
.pushsection .text
lode_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax; jmp *%rax
.popsection
)");

namespace lode::gpu::emulator {

Thread* current = nullptr;

namespace {

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = (32 << 10) + 192;  // the excess spreads the stacks over cache sets
constexpr size_t kGuardBytes = 1024;
constexpr uint8_t kPoison = 0xFF;

enum class State : uint8_t { kAtWarp, kAtBlock, kEnded };

struct Fiber : Thread {
  void* stack = nullptr;
  State state = State::kEnded;
  int exchanges = 0;
};

struct Machine {
  std::map<std::string_view, std::pair<Kernel, int>> kernels;  // and the most threads of each
  std::mutex busy;
  Pages stacks{kMostThreads * kStackBytes, Pages::Size::kSmall};
  std::vector<Fiber> fibers{kMostThreads};
  std::array<Offer, kLanes> offers[kMostThreads / kLanes][2]{};
  void* scheduler = nullptr;
  Kernel kernel = nullptr;
  const void* arguments = nullptr;
};

Machine& machine() {
  static Machine the_machine;
  return the_machine;
}

void suspend(State state) {
  auto* fiber = static_cast<Fiber*>(current);
  fiber->state = state;
  lode_switch_stack(&fiber->stack, machine().scheduler);
}

void enter_kernel() {
  machine().kernel(machine().arguments);
  suspend(State::kEnded);
}

void start(Fiber& fiber) {
  auto* top = reinterpret_cast<void**>(machine().stacks.data() + (fiber.index + 1) * kStackBytes);
  top[-2] = reinterpret_cast<void*>(&enter_kernel);
  fiber.stack =
      static_cast<void*>(top - 8);  // under the six registers and the address to return to
  fiber.state = State::kAtBlock;
  fiber.exchanges = fiber.products = fiber.batches = 0;
  fiber.copies.clear();
}

/// Runs a warp to its block's next barrier, and returns whether any lane is left.
bool run_warp(std::span<Fiber> lanes, std::string_view name) {
  const auto count = [&](State state) { return std::ranges::count(lanes, state, &Fiber::state); };
  while (true) {
    for (Fiber& fiber : lanes) {
      if (fiber.state == State::kEnded) continue;
      current = &fiber;
      lode_switch_stack(&machine().scheduler, fiber.stack);
    }
    const auto waiting = count(State::kAtWarp);
    if (waiting == 0) return count(State::kAtBlock) != 0;
    if (waiting != kLanes)
      fail("in {}, only {} lanes reached a step of the whole warp", name, waiting);
  }
}

void run_block(std::span<Fiber> fibers, bool backwards, std::string_view name) {
  const size_t warps = fibers.size() / kLanes;
  for (bool running = true; running; backwards = !backwards) {
    running = false;
    for (size_t i = 0; i < warps; ++i) {
      running |= run_warp(fibers.subspan((backwards ? warps - 1 - i : i) * kLanes, kLanes), name);
    }
  }
}

}  // namespace

bool register_kernel(std::string_view name, int most_threads, Kernel kernel) {
  machine().kernels[name] = {kernel, most_threads};
  return true;
}

void run_kernel(std::string_view name, const void* arguments, Extent grid, int threads,
                int shared_bytes) {
  const std::scoped_lock lock(machine().busy);
  const auto [kernel, most_threads] = machine().kernels.at(name);
  if (threads <= 0 || threads > most_threads || threads % kLanes != 0)
    fail("{} has {} threads", name, threads);
  machine().kernel = kernel;
  machine().arguments = arguments;
  const std::span<Fiber> fibers = std::span(machine().fibers).first(threads);
  std::vector<uint8_t> shared(shared_bytes + kGuardBytes);

  for (int block = grid.x * grid.y * grid.z - 1; block >= 0; --block) {
    std::ranges::fill(shared, kPoison);
    for (int index = 0; Fiber& fiber : fibers) {
      fiber.index = index++;
      fiber.count = threads;
      fiber.block = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
      fiber.grid = grid;
      fiber.shared = shared.data();
      start(fiber);
    }
    run_block(fibers, block % 2 != 0, name);
    if (std::count(shared.begin() + shared_bytes, shared.end(), kPoison) != kGuardBytes) {
      fail("{} wrote past its {} bytes of shared memory", name, shared_bytes);
    }
  }
}

void wait_for_block() { suspend(State::kAtBlock); }
void wait_for_warp() { suspend(State::kAtWarp); }

const std::array<Offer, kLanes>& exchange(const Offer& offer) {
  auto* fiber = static_cast<Fiber*>(current);
  auto& offers = machine().offers[fiber->index / kLanes][fiber->exchanges++ % 2];
  offers[fiber->index % kLanes] = offer;
  wait_for_warp();
  return offers;
}

}  // namespace lode::gpu::emulator
