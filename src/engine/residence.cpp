#include "engine/residence.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "engine/errors.hpp"
#include "engine/loading.hpp"
#include "model/self_test.hpp"

namespace lode {
namespace {

/// For one pass, or for reading a conversation. An offloaded pass may read all experts from a disk.
constexpr std::chrono::minutes kResidentPatience{2};
constexpr std::chrono::minutes kOffloadedPatience{15};

}  // namespace

Residence::Residence(const Model& model, Device& device, const EngineOptions& options,
                     Token turn_start)
    : model_(model),
      device_(device),
      drafting_(options.drafting),
      patience_(options.patience),
      demand_(serving_demand(options)),
      health_(device) {
  const Plan plan = model.plan(device, demand_);
  context_ = demand_.context = plan.context;
  slots_ = plan.capacity.slots;
  if (!options.cache.folder.empty() && options.cache.disk_mib > 0) {
    demand_.offload.ranking_file =
        options.cache.folder / "experts" / fmt::format("{:.32}.ranking", sha256(model.identity()));
  }
  cache_setup_ = plan_cache(options.cache, device, plan);
  cache_setup_.turn_start = turn_start;
  if (options.idle_unload > 0) {
    watcher_ = std::jthread(std::bind_front(&Residence::unload_when_idle, this),
                            std::chrono::seconds(options.idle_unload));
  }
}

void Residence::watch(const Runner* runner) {
  const std::scoped_lock lock(watch_mutex_);
  watched_runner_ = runner;
}

bool Residence::loaded() const {
  const std::scoped_lock lock(watch_mutex_);
  return watched_runner_ != nullptr;
}

Usage Residence::usage() const {
  Usage usage;
  if (const std::scoped_lock lock(watch_mutex_); watched_runner_ != nullptr) {
    const Plan& plan = watched_runner_->plan();
    usage.weight_bytes = plan.weight_bytes;
    usage.working_bytes = plan.working_bytes;
    usage.expert_vram_bytes = plan.cache_bytes();
    usage.expert_ram_bytes = plan.expert_ram.bytes;
    usage.experts = watched_runner_->expert_traffic();
  }
  if (const ConversationCache* cache = watched_cache_) usage.cache = cache->usage();
  return usage;
}

ExpertMap Residence::expert_map() const {
  const std::scoped_lock lock(watch_mutex_);
  return watched_runner_ != nullptr ? watched_runner_->expert_map() : ExpertMap{};
}

Residence::Use Residence::use() {
  std::unique_lock lock(mutex_);
  used_.wait(lock, [&] { return draining_ == 0; });
  health_.require();
  if (!scheduler_) load();
  ++users_;
  return {&*scheduler_, [this](Scheduler*) {
            const std::scoped_lock ending(mutex_);
            --users_;
            ++uses_;
            used_.notify_all();
          }};
}

Demand Residence::demand_within(size_t limit) const {
  Demand demand = demand_;
  if (limit < demand.offload.vram_limit.value_or(kNoLimit)) demand.offload.vram_limit = limit;
  if (cache_) {
    const CacheUsage usage = cache_->usage();
    demand.other_ram_bytes = usage.ram_limit - usage.ram_bytes;
  }
  return demand;
}

/// Later loads keep to a limit rather than to the reserve, which its owner may have filled by then.
size_t Residence::limit_beside(size_t reserve) const {
  if (reserve == 0) return kNoLimit;
  const Room room = Room::of(device_);
  size_t all = room.device_bytes + room.driver_bytes;
  if (runner_) all += runner_->plan().weight_bytes + runner_->plan().working_bytes;
  return all - std::min(all, reserve);
}

/// The model must not be loaded.
bool Residence::fits_within(size_t limit) const {
  try {
    model_.plan(device_, demand_within(limit));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void Residence::load() {
  try {
    auto runner = load_model(model_, device_, demand_within(limit_));
    require_sound_kernels(*runner, device_);
    runner_ = std::move(runner);
  } catch (const Error& error) {
    health_.examine();
    health_.require();
    fail<UnavailableError>("cannot load the model: {}", error.what());
  }
  slots_ = runner_->plan().capacity.slots;
  loaded_reserve_ = device_.offloads() ? reserve_ : 0;
  if (!cache_ && cache_setup_.ram_bytes > 0) cache_.emplace(*runner_, device_, cache_setup_);
  if (cache_) watched_cache_ = &*cache_;
  start_scheduler();
  watch(runner_.get());
}

void Residence::start_scheduler() {
  std::chrono::seconds patience = patience_;
  if (patience.count() == 0 && device_.offloads()) {
    patience = runner_->plan().offloads() ? kOffloadedPatience : kResidentPatience;
  }
  scheduler_.emplace(*runner_, drafting_, cache_ ? &*cache_ : nullptr, &health_, patience);
}

bool Residence::reserve(size_t bytes, std::chrono::duration<double> patience,
                        const std::stop_token& cancel) {
  std::unique_lock lock(mutex_);
  health_.require();
  if (scheduler_ && device_.free_bytes() >= bytes && bytes >= loaded_reserve_) {
    limit_ = limit_beside(bytes);
    reserve_ = bytes;
    return true;
  }

  ++draining_;
  const bool idle = used_.wait_for(lock, cancel, patience, [&] { return users_ == 0; });
  --draining_;
  used_.notify_all();
  if (!idle) return false;

  const bool was_loaded = scheduler_.has_value();
  drop();
  const size_t limit = limit_beside(bytes);
  if (!device_.offloads() || !fits_within(limit)) return true;
  limit_ = limit;
  reserve_ = bytes;
  if (was_loaded) load();
  return true;
}

bool Residence::unload(std::chrono::duration<double> patience, const std::stop_token& cancel) {
  std::unique_lock lock(mutex_);
  const bool idle = used_.wait_for(lock, cancel, patience, [&] { return users_ == 0; });
  if (idle) drop();
  return idle;
}

void Residence::lend_cache(const std::function<void(ConversationCache&)>& borrower) {
  const std::scoped_lock lock(mutex_);
  if (cache_setup_.ram_bytes == 0) {
    reject("the conversation cache is off: raise --conversation-cache-mib");
  }
  if (users_ > 0) fail<BusyError>("a request is in progress: try again when it has ended");
  health_.require();
  if (!cache_) load();
  scheduler_.reset();
  std::exception_ptr failure;
  try {
    borrower(*cache_);
  } catch (...) {
    failure = std::current_exception();
  }
  if (runner_) start_scheduler();
  ++uses_;
  used_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

void Residence::drop() {
  if (!scheduler_ || health_.hung()) return;
  scheduler_.reset();
  watch(nullptr);
  runner_.reset();
  log_info("Unloaded {}", model_.name());
}

void Residence::unload_when_idle(const std::stop_token& stop, std::chrono::seconds patience) {
  std::unique_lock lock(mutex_);
  while (used_.wait(lock, stop, [&] { return scheduler_ && users_ == 0; })) {
    const auto disturbed = [&, before = uses_] { return users_ > 0 || uses_ != before; };
    if (used_.wait_for(lock, stop, patience, disturbed)) continue;
    if (stop.stop_requested()) return;
    drop();
  }
}

}  // namespace lode
