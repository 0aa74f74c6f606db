#include "gpu/emulator/driver.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "gpu/emulator/machine.hpp"

namespace lode::gpu::emulator {
namespace {

class EmulatedGraph final : public Graph {
 public:
  EmulatedGraph(Driver& driver, std::span<const Launch> launches)
      : driver_(driver), launches_(launches.begin(), launches.end()) {}

  void launch() override { driver_.launch(launches_); }

 private:
  Driver& driver_;
  std::vector<Launch> launches_;
};

class EmulatedDriver final : public Driver {
 public:
  const Card& card() const override { return card_; }
  size_t free_bytes() override { return card_.memory_bytes; }

  Allocation allocate(size_t bytes) override {
    const auto pages = std::make_shared<Pages>(bytes);
    std::memset(pages->data(), 0xFF, bytes);
    return {pages, pages->as<uint8_t>().data()};
  }
  Allocation allocate_host(size_t bytes) override { return allocate(bytes); }

  void upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  void launch(std::span<const Launch> launches) override {
    for (const Launch& each : launches) {
      if (each.shared_bytes > card_.shared_bytes)
        fail("{} wants {} bytes of shared memory", each.kernel, each.shared_bytes);
      run_kernel(each.kernel, each.arguments.data(), each.grid, each.threads, each.shared_bytes);
    }
  }
  std::unique_ptr<Graph> record(std::span<const Launch> launches) override {
    return std::make_unique<EmulatedGraph>(*this, launches);
  }
  void synchronise() override {}

 private:
  Card card_ = {.name = "emulated GPU",
                .capability = 86,
                .multiprocessors = 28,
                .shared_bytes = 99 << 10,
                .l2_bytes = 4 << 20,
                .memory_bytes = size_t{12} << 30,
                .bandwidth = 360e9};
};

}  // namespace

std::unique_ptr<Driver> open_driver() { return std::make_unique<EmulatedDriver>(); }

}  // namespace lode::gpu::emulator
