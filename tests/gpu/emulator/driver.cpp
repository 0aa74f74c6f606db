#include "gpu/emulator/driver.hpp"

#include <cstring>
#include <future>
#include <utility>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "gpu/emulator/machine.hpp"

namespace lode::gpu::emulator {
namespace {

class EmulatedDriver final : public Driver {
 public:
  EmulatedDriver(std::string_view broken_kernel, std::function<void()> on_wait)
      : broken_kernel_(broken_kernel), on_wait_(std::move(on_wait)) {}

  const Card& card() const override { return card_; }
  std::string software() const override { return "emulator"; }
  size_t free_bytes() override { return card_.memory_bytes; }

  Allocation allocate(size_t bytes) override {
    const auto pages = std::make_shared<Pages>(bytes);
    std::memset(pages->data(), 0xFF, bytes);
    return {pages, pages->as<uint8_t>().data()};
  }
  Allocation allocate_host(size_t bytes) override { return allocate(bytes); }
  Allocation pin(std::span<std::byte> pages) override {
    return {reinterpret_cast<uint8_t*>(pages.data()), [](uint8_t*) {}};
  }

  void upload(void* to, const void* from, size_t bytes) override { download(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override {
    synchronise();
    std::memcpy(to, from, bytes);
  }

  void launch(std::span<const Launch> launches) override {
    synchronise();
    run(launches);
  }
  std::unique_ptr<Graph> record(std::span<const Launch> launches) override {
    return std::make_unique<EmulatedGraph>(*this, launches);
  }
  void synchronise() override {
    if (on_wait_) on_wait_();
    if (running_.valid()) running_.get();
  }
  bool idle() override {
    if (running_.valid() && running_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return false;
    synchronise();
    return true;
  }

  /// They run as late as they may, so a missing wait fails.
  void launch_aside(std::span<const Launch> launches) override { aside_.append_range(launches); }
  void synchronise_aside() override {
    synchronise();
    run(std::exchange(aside_, {}));
  }

 private:
  /// It runs on a thread of its own, since its kernels may wait for the host.
  class EmulatedGraph final : public Graph {
   public:
    EmulatedGraph(EmulatedDriver& driver, std::span<const Launch> launches)
        : driver_(driver), launches_(launches.begin(), launches.end()) {}

    void launch() override {
      driver_.running_ =
          std::async(std::launch::async, [this, before = std::move(driver_.running_)]() mutable {
            if (before.valid()) before.get();
            driver_.run(launches_);
          });
    }

   private:
    EmulatedDriver& driver_;
    std::vector<Launch> launches_;
  };

  void run(std::span<const Launch> launches) const {
    for (const Launch& each : launches) {
      if (each.shared_bytes > card_.shared_bytes)
        fail("{} wants {} bytes of shared memory", each.kernel, each.shared_bytes);
      if (each.kernel == broken_kernel_) continue;
      run_kernel(each.kernel, each.arguments.data(), each.grid, each.threads, each.shared_bytes);
    }
  }

  std::string broken_kernel_;  // which does nothing
  std::function<void()> on_wait_;
  std::future<void> running_;
  std::vector<Launch> aside_;
  Card card_ = {.name = "emulated GPU",
                .capability = 86,
                .multiprocessors = 28,
                .shared_bytes = 99 << 10,
                .l2_bytes = 4 << 20,
                .memory_bytes = size_t{12} << 30,
                .bandwidth = 360e9};
};

}  // namespace

std::unique_ptr<Driver> open_driver(std::string_view broken_kernel, std::function<void()> on_wait) {
  return std::make_unique<EmulatedDriver>(broken_kernel, std::move(on_wait));
}

}  // namespace lode::gpu::emulator
