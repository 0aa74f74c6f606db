#include "engine/loading.hpp"

#include "base/log.hpp"
#include "cpu/device.hpp"
#include "gpu/device.hpp"
#include "ops/reference.hpp"

namespace lode {

std::unique_ptr<Device> open_device(DeviceKind kind, int threads) {
  if (kind == DeviceKind::kReference) return open_reference(threads);
  if (kind == DeviceKind::kGpu) return gpu::open_gpu(0);
  if (kind == DeviceKind::kAuto) {
    try {
      return gpu::open_gpu(0);
    } catch (const gpu::Unavailable& reason) {
      log_info("Running on the CPU ({})", reason.what());
    }
  }
  return cpu::open_cpu(threads);
}

Model open_model(const std::filesystem::path& path, const EngineOptions& options) {
  return Model(path, options.drafting.window == 1 ? Model::kNoDraft : options.mtp);
}

std::unique_ptr<Runner> load_model(const Model& model, Device& device, const Demand& demand) {
  auto runner = std::make_unique<Runner>(model, device, demand);
  const Plan& plan = runner->plan();
  const Capacity& capacity = plan.capacity;
  const bool shared = capacity.pages < capacity.slots * pages_for(plan.context);
  log_info("{}{} on {}: {} of weights, and up to {} to work on {} x {} tokens{}", model.name(),
           model.draft_file() != nullptr ? " and its draft layer" : "", device.name(),
           format_bytes(plan.weight_bytes), format_bytes(plan.working_bytes), capacity.slots,
           plan.context, shared ? fmt::format(", {} in all", capacity.pages * kPageSize) : "");
  return runner;
}

CacheSetup plan_cache(const CacheOptions& options, const Device& device, const Plan& plan) {
  const bool in_ram = dynamic_cast<const gpu::Gpu*>(&device) == nullptr;
  const size_t free = free_ram_bytes();
  const size_t spare = free - std::min(free, in_ram ? plan.weight_bytes + plan.working_bytes : 0);
  const size_t bytes =
      options.ram_mib ? static_cast<size_t>(*options.ram_mib) << 20 : cache_ram_bytes(spare);
  if (bytes > spare) {
    reject(
        "the conversation cache should have {}, but the model leaves {} of RAM: lower "
        "--conversation-cache-mib",
        format_bytes(bytes), format_bytes(spare));
  }
  return {.ram_bytes = bytes,
          .folder = options.folder,
          .disk_bytes = static_cast<uint64_t>(options.disk_mib) << 20};
}

}  // namespace lode
