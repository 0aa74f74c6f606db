#include "engine/residence.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/errors.hpp"
#include "engine/loading.hpp"

namespace lode {

Residence::Residence(const Model& model, Device& device, const EngineOptions& options,
                     Token turn_start)
    : model_(model),
      device_(device),
      drafting_(options.drafting),
      demand_{.context = options.max_context, .slots = options.parallel, .rows = options.prefill},
      plan_(model.plan(device, demand_)) {
  demand_.context = plan_.context;
  demand_.slots = plan_.capacity.slots;
  demand_.pages = plan_.capacity.pages;
  cache_setup_ = plan_cache(options.cache, device, plan_);
  cache_setup_.turn_start = turn_start;
  if (options.idle_unload > 0) {
    watcher_ = std::jthread(std::bind_front(&Residence::unload_when_idle, this),
                            std::chrono::seconds(options.idle_unload));
  }
}

Usage Residence::usage() const {
  Usage usage;
  if (loaded_) {
    usage.weight_bytes = plan_.weight_bytes;
    usage.working_bytes = plan_.working_bytes;
  }
  if (const ConversationCache* cache = watched_cache_) usage.cache = cache->usage();
  return usage;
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
    runner_ = load_model(model_, device_, demand_);
  } catch (const Error& error) {
    fail<LoadError>("cannot load the model: {}", error.what());
  }
  if (!cache_ && cache_setup_.ram_bytes > 0) cache_.emplace(*runner_, device_, cache_setup_);
  if (cache_) watched_cache_ = &*cache_;
  start_scheduler();
  loaded_ = true;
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
  runner_.reset();
  loaded_ = false;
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
