#include "engine/residence.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "engine/errors.hpp"
#include "engine/loading.hpp"
#include "model/self_test.hpp"

namespace lode {

Residence::Residence(const Model& model, Device& device, const EngineOptions& options,
                     Token turn_start)
    : model_(model),
      device_(device),
      drafting_(options.drafting),
      demand_(serving_demand(options)) {
  const Plan plan = model.plan(device, demand_);
  demand_.context = plan.context;
  demand_.slots = plan.capacity.slots;
  demand_.pages = plan.capacity.pages;
  if (plan.offloads() && !options.cache.folder.empty() && options.cache.disk_mib > 0) {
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
    usage.expert_vram_bytes = plan.capacity.expert_bytes;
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
  const std::scoped_lock lock(mutex_);
  if (!scheduler_) load();
  ++users_;
  return {&*scheduler_, [this](Scheduler*) {
            const std::scoped_lock ending(mutex_);
            --users_;
            ++uses_;
            used_.notify_all();
          }};
}

void Residence::load() {
  try {
    auto runner = load_model(model_, device_, demand_);
    require_sound_kernels(*runner, device_);
    runner_ = std::move(runner);
  } catch (const Error& error) {
    fail<LoadError>("cannot load the model: {}", error.what());
  }
  if (!cache_ && cache_setup_.ram_bytes > 0) cache_.emplace(*runner_, device_, cache_setup_);
  if (cache_) watched_cache_ = &*cache_;
  start_scheduler();
  watch(runner_.get());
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
  if (!scheduler_) return;
  scheduler_.reset();
  watch(nullptr);
  runner_.reset();
  log_info("Unloaded {}; the next request loads it again", model_.name());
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
