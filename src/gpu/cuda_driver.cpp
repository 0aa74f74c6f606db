#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/platform.hpp"
#include "base/sha256.hpp"
#include "gpu/cuda_api.hpp"
#include "gpu/device.hpp"
#include "gpu/driver.hpp"
#include "gpu/modules.hpp"

namespace lode::gpu {
namespace {

using cuda::Handle;

constexpr int kOldestCapability = 80;
constexpr int kOldestVersion = 12040;  // CUDA 12.4, from driver 550

/// The driver's library, with calls that throw on failure.
class Cuda : public cuda::Api {
 public:
  Cuda() : cuda::Api{open_library()} {}

  template <class Kind = Error, class Call, class... Arguments>
  void check(const Call& call, Arguments... arguments) const {
    const cuda::Result result = call.function(arguments...);
    if (result == cuda::kSuccess) return;
    const char* reason = nullptr;
    error_string.function(result, &reason);
    fail<Kind>("the NVIDIA driver failed in {}: {} (error {}){}", call.name,
               reason != nullptr ? reason : "no reason given", result,
               result == cuda::kOutOfMemory
                   ? ": close other programs that use the card, or lower --max-context"
                   : "");
  }

 private:
  static SharedLibrary open_library() {
    constexpr const char* kName = kOnWindows ? "nvcuda.dll" : "libcuda.so.1";
    auto library = SharedLibrary::open(kName);
    if (!library) fail<Unavailable>("no NVIDIA driver is installed ({} was not found)", kName);
    // Checked before the other functions are looked up, since an old driver lacks some.
    int version = 0;
    library->function<cuda::Result(int*)>("cuDriverGetVersion")(&version);
    const int needed = std::max(kOldestVersion, 1000 * cuda_toolkit());
    if (version < needed) {
      fail<Unavailable>(
          "the NVIDIA driver is for CUDA {}.{}, and this build needs {}.{} or later: update the "
          "driver",
          version / 1000, version % 1000 / 10, needed / 1000, needed % 1000 / 10);
    }
    return *library;
  }
};

Card describe(const Cuda& cuda, int device) {
  const auto attribute = [&](cuda::DeviceAttribute which) {
    int value = 0;
    cuda.check(cuda.device_attribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  cuda.check(cuda.device_name, name.data(), static_cast<int>(name.size()) - 1, device);
  Card card = {
      .name = name.data(),
      .capability =
          10 * attribute(cuda::kComputeCapabilityMajor) + attribute(cuda::kComputeCapabilityMinor),
      .multiprocessors = attribute(cuda::kMultiprocessorCount),
      .shared_bytes = attribute(cuda::kMaxSharedMemoryPerBlockOptin),
      .l2_bytes = static_cast<size_t>(attribute(cuda::kL2CacheSize)),
      // The clock is in kHz and the bus in bits, with two transfers a cycle.
      .bandwidth =
          250.0 * attribute(cuda::kMemoryClockRate) * attribute(cuda::kGlobalMemoryBusWidth),
  };
  cuda.check(cuda.device_memory, &card.memory_bytes, device);
  return card;
}

/// Machine code runs on cards of its own major version, from its minor version up.
void require_kernels(const Card& card) {
  if (card.capability < kOldestCapability) {
    fail<Unavailable>(
        "the {} has compute capability {}, and Lode's kernels need {} or more: use --device cpu",
        card.name, card.capability, kOldestCapability);
  }
  const std::span<const int> built = cuda_capabilities();
  const auto fits = [&](int code) {
    return code / 10 == card.capability / 10 && code <= card.capability;
  };
  if (std::ranges::any_of(built, fits)) return;
  fail<Unavailable>(
      "the {0} has compute capability {1}, and this build has {2}: install the CUDA toolkit, and "
      "build with {3}-DLODE_CUDA_ARCHS={1}",
      card.name, card.capability,
      built.empty() ? "no GPU kernels" : fmt::format("kernels for {}", fmt::join(built, ", ")),
      kOnWindows ? "packaging/windows.sh " : "./run.sh or with ");
}

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int index) {
    cuda_.check<Unavailable>(cuda_.init, 0U);
    cuda_.check<Unavailable>(cuda_.device_get, &device_, index);
    card_ = describe(cuda_, device_);
    require_kernels(card_);

    Handle context = nullptr;
    cuda_.check<Unavailable>(cuda_.context_retain, &context, device_);
    context_ = {context, [this](Handle) { cuda_.context_release.function(device_); }};
    const auto stream = [&](int priority) {
      return create(cuda_.stream_destroy, cuda_.stream_create, cuda::kStreamNonBlocking, priority);
    };
    stream_ = stream(cuda::kUsualPriority);
    aside_ = stream(cuda::kHighPriority);
    for (const std::span<const std::byte> image : cuda_modules()) add_module(image);
  }

  const Card& card() const override { return card_; }

  std::string software() const override {
    int version = 0;
    cuda_.check(cuda_.version, &version);
    Sha256 kernels;
    for (const std::span<const std::byte> image : cuda_modules()) kernels.add(image);
    return fmt::format("CUDA {}, kernels {}", version, kernels.finish());
  }

  size_t free_bytes() override {
    size_t free = 0;
    size_t total = 0;
    call(cuda_.memory_info, &free, &total);
    return free;
  }

  Allocation allocate(size_t bytes) override {
    auto memory = std::static_pointer_cast<uint8_t>(create(cuda_.free, cuda_.allocate, bytes));
    call(cuda_.fill, memory.get(), 0, bytes, stream_.get());
    return memory;
  }

  Allocation allocate_host(size_t bytes) override {
    return std::static_pointer_cast<uint8_t>(
        create(cuda_.free_host, cuda_.allocate_host, bytes, cuda::kHostAllocDeviceMap));
  }

  Allocation pin(std::span<std::byte> pages) override {
    int same_address = 0;
    call(cuda_.device_attribute, &same_address, cuda::kCanUseHostPointerForRegisteredMem, device_);
    if (same_address == 0 || cuda_.pin.function(pages.data(), pages.size(),
                                                cuda::kHostRegisterDeviceMap) != cuda::kSuccess)
      return nullptr;
    return std::static_pointer_cast<uint8_t>(own(pages.data(), cuda_.unpin));
  }

  void upload(void* to, const void* from, size_t bytes) override {
    call(cuda_.upload, to, from, bytes, stream_.get());
  }

  void download(void* to, const void* from, size_t bytes) override {
    call(cuda_.download, to, from, bytes, stream_.get());
    synchronise();
  }

  void launch(std::span<const Launch> launches) override { launch_in(stream_.get(), launches); }
  void launch_aside(std::span<const Launch> launches) override {
    launch_in(aside_.get(), launches);
  }

  std::unique_ptr<Graph> record(std::span<const Launch> launches) override {
    for (const Launch& each : launches) function(each.kernel);  // no loading within a capture
    call(cuda_.capture_begin, stream_.get(), cuda::kCaptureModeThreadLocal);
    Handle captured = nullptr;
    try {
      launch(launches);
    } catch (const Error&) {
      cuda_.capture_end.function(stream_.get(), &captured);
      throw;
    }
    call(cuda_.capture_end, stream_.get(), &captured);
    const Owned graph = own(captured, cuda_.graph_destroy);
    return std::make_unique<CudaGraph>(
        *this, create(cuda_.executable_destroy, cuda_.graph_instantiate, captured, 0ULL));
  }

  void synchronise() override { call(cuda_.stream_synchronise, stream_.get()); }
  void synchronise_aside() override { call(cuda_.stream_synchronise, aside_.get()); }

  bool idle() override {
    cuda_.check(cuda_.context_set, context_.get());
    if (cuda_.stream_query.function(stream_.get()) == cuda::kNotReady) return false;
    synchronise();
    return true;
  }

 private:
  using Owned = std::shared_ptr<void>;

  struct Kernel {
    Handle function;
    bool loaded = false;
  };

  class CudaGraph final : public Graph {
   public:
    CudaGraph(CudaDriver& driver, Owned executable)
        : driver_(driver), executable_(std::move(executable)) {}

    void launch() override {
      driver_.call(driver_.cuda_.graph_launch, executable_.get(), driver_.stream_.get());
    }

   private:
    CudaDriver& driver_;
    Owned executable_;
  };

  /// Any thread may be the caller, so each call names the context first.
  template <class Call, class... Arguments>
  void call(const Call& which, Arguments... arguments) {
    cuda_.check(cuda_.context_set, context_.get());
    cuda_.check(which, arguments...);
  }

  Owned own(Handle handle, const cuda::Call<Handle>& destroy) {
    return {handle, [this, &destroy](Handle object) {
              cuda_.context_set.function(context_.get());
              destroy.function(object);
            }};
  }

  template <class Call, class... Arguments>
  Owned create(const cuda::Call<Handle>& destroy, const Call& make, Arguments... arguments) {
    Handle handle = nullptr;
    call(make, &handle, arguments...);
    return own(handle, destroy);
  }

  void launch_in(Handle stream, std::span<const Launch> launches) {
    static constexpr cuda::LaunchAttribute kOverlap = {cuda::kProgrammaticStreamSerialization, {1}};
    for (const Launch& launch : launches) {
      if (launch.shared_bytes > card_.shared_bytes) {
        reject("this model's rows are too long for the shared memory of the {}: use --device cpu",
               card_.name);
      }
      // The first kernel waits for the copies and the pass before it.
      const bool overlaps = card_.overlaps_kernels() && &launch != launches.data();
      const cuda::LaunchConfig config = {{launch.grid.x, launch.grid.y, launch.grid.z},
                                         {launch.threads, 1, 1},
                                         launch.shared_bytes,
                                         stream,
                                         &kOverlap,
                                         overlaps ? 1U : 0U};
      const void* arguments = launch.arguments.data();
      call(cuda_.launch, &config, function(launch.kernel), &arguments, nullptr);
    }
  }

  void add_module(std::span<const std::byte> image) {
    constexpr std::string_view kPrefix = "lode_";
    modules_.push_back(create(cuda_.module_unload, cuda_.module_load, image.data()));
    unsigned count = 0;
    call(cuda_.function_count, &count, modules_.back().get());
    std::vector<Handle> functions(count);
    call(cuda_.module_functions, functions.data(), count, modules_.back().get());
    for (const Handle function : functions) {
      const char* name = nullptr;
      call(cuda_.function_name, &name, function);
      kernels_.emplace(name + kPrefix.size(), Kernel{function});
    }
  }

  /// A kernel's code goes to the card when it is first used.
  Handle function(std::string_view name) {
    const auto found = kernels_.find(name);
    if (found == kernels_.end()) fail("this build lacks the kernel {}: rebuild it", name);
    auto& [function, loaded] = found->second;
    if (loaded) return function;
    call(cuda_.function_load, function);
    call(cuda_.function_set, function, cuda::kMaxDynamicSharedSizeBytes, card_.shared_bytes);
    // Kernels can share a multiprocessor only if they divide its memory alike.
    call(cuda_.function_set, function, cuda::kPreferredSharedMemoryCarveout, 100);
    loaded = true;
    return function;
  }

  Cuda cuda_;
  int device_ = 0;
  Card card_;
  Owned context_;
  Owned stream_, aside_;
  std::vector<Owned> modules_;
  std::map<std::string, Kernel, std::less<>> kernels_;
};

}  // namespace

std::unique_ptr<Driver> open_cuda(int index) { return std::make_unique<CudaDriver>(index); }

}  // namespace lode::gpu
