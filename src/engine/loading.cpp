#include "engine/loading.hpp"

#include <cmath>

#include "base/log.hpp"
#include "cpu/device.hpp"
#include "gpu/device.hpp"
#include "ops/reference.hpp"

namespace lode {
namespace {

void report_experts(const Footprint& model, const Plan& plan, const OffloadOptions& options) {
  const ExpertShares shares = ExpertShares::of(model, plan);
  const ExpertRam& ram = plan.expert_ram;
  log_info("Experts: {:.0f}% in {} of VRAM, and {:.0f}% in {} of RAM{}", 100 * shares.on_card,
           format_bytes(plan.cache_bytes()), 100 * shares.in_ram, format_bytes(ram.bytes),
           ram.holds_all ? "" : "; the rest is read from the disk as it is needed");

  if (plan.narrows_draft) log_info("The draft layer's experts are requantised from Q8_0 to Q4_0");

  const auto experts = static_cast<int>(model.experts.size()) * model.shape.experts.count;
  const auto cached = static_cast<int>(std::lround(shares.on_card * experts));
  if (cached < std::min(options.cache_experts.value_or(0), experts)) {
    log_warning("--expert-cache asks for {} experts, but the card has room for {}",
                *options.cache_experts, cached);
  }
  if (!ram.holds_all && ram.bytes + kBlockBytes <= options.ram_bytes.value_or(0)) {
    log_warning("--resident-budget-gib asks for {}, but the free RAM allows {}",
                format_bytes(*options.ram_bytes), format_bytes(ram.bytes));
  }
}

}  // namespace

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
  return Model(path, options.drafting.window == 1 ? Model::kNoDraft : options.mtp, options.mmproj);
}

Demand with_offload(Demand demand, const EngineOptions& options) {
  demand.kv = options.kv;
  demand.offload = options.offload;
  demand.offload.threads = options.threads;
  return demand;
}

Demand serving_demand(const EngineOptions& options) {
  return with_offload(
      {.context = options.max_context,
       .slots = options.parallel,
       .rows = options.prefill,
       .prompt_drafts = false,
       .other_ram_bytes = static_cast<size_t>(options.cache.ram_mib.value_or(0)) << 20},
      options);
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
  if (plan.offloads()) report_experts(model.footprint(device), plan, demand.offload);
  if (plan.kv_ram_bytes > 0) {
    log_info("KV cache: the first {} tokens in VRAM, and the rest in {} of RAM",
             (capacity.pages - capacity.far_pages) * kPageSize, format_bytes(plan.kv_ram_bytes));
  }
  return runner;
}

CacheSetup plan_cache(const CacheOptions& options, const Device& device, const Plan& plan) {
  const bool in_ram = dynamic_cast<const gpu::Gpu*>(&device) == nullptr;
  const size_t free = free_ram_bytes();
  const size_t taken =
      in_ram ? plan.weight_bytes + plan.working_bytes : plan.expert_ram.bytes + plan.kv_ram_bytes;
  const size_t spare = free - std::min(free, taken);
  const size_t bytes =
      options.ram_mib
          ? static_cast<size_t>(*options.ram_mib) << 20
          : cache_ram_bytes(spare - std::min(spare, plan.offloads() ? kProcessRamBytes : 0));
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
