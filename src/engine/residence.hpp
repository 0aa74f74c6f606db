// A model's stay on its device: loading, unloading, and the conversations that outlast both.
#pragma once

#include <atomic>

#include "engine/scheduler.hpp"

namespace lode {

/// Every function may be called from any thread.
class Residence {
 public:
  /// Keeps the model loaded while it lives.
  using Use = std::unique_ptr<Scheduler, std::function<void(Scheduler*)>>;

  /// Plans the memory, and loads nothing. The model and the device must outlive this.
  Residence(const Model& model, Device& device, const EngineOptions& options, Token turn_start);

  int context() const { return context_; }
  /// Each load plans anew, so this may change with the device's free memory.
  int slots() const { return slots_; }
  const DeviceHealth& health() const { return health_; }
  bool loaded() const;
  // These do not wait for a model that is being loaded.
  Usage usage() const;
  ExpertMap expert_map() const;

  /// Loads the model if need be.
  Use use();
  /// False if the model is still in use after `patience`, or when `cancel` comes.
  bool unload(std::chrono::duration<double> patience, const std::stop_token& cancel);
  /// See Engine::reserve.
  bool reserve(size_t bytes, std::chrono::duration<double> patience, const std::stop_token& cancel);
  /// Lends the cache, with all that the slots hold of it, and makes requests wait meanwhile. Throws
  /// a BusyError if the model is in use.
  void lend_cache(const std::function<void(ConversationCache&)>& borrower);

 private:
  static constexpr size_t kNoLimit = SIZE_MAX;

  void load();
  Demand demand_within(size_t limit) const;
  size_t limit_beside(size_t reserve) const;
  bool fits_within(size_t limit) const;
  void start_scheduler();
  void watch(const Runner* runner);
  void drop();
  void unload_when_idle(const std::stop_token& stop, std::chrono::seconds patience);

  const Model& model_;
  Device& device_;
  const DraftOptions drafting_;
  const std::chrono::seconds patience_;
  Demand demand_;
  int context_ = 0;
  std::atomic<int> slots_ = 0;
  DeviceHealth health_;
  CacheSetup cache_setup_;
  std::atomic<const ConversationCache*> watched_cache_ = nullptr;  // `cache_`, once it exists

  mutable std::mutex watch_mutex_;
  const Runner* watched_runner_ = nullptr;  // `runner_`, while it serves

  std::mutex mutex_;  // guards the rest
  std::condition_variable_any used_;
  int users_ = 0;
  uint64_t uses_ = 0;          // that have ended
  int draining_ = 0;           // callers that keep new users out until the present ones have gone
  size_t reserve_ = 0;         // that was last granted
  size_t limit_ = kNoLimit;    // on the device's memory, which follows from it
  size_t loaded_reserve_ = 0;  // at the last load
  std::optional<ConversationCache> cache_;
  std::unique_ptr<Runner> runner_;
  std::optional<Scheduler> scheduler_;

  std::jthread watcher_;  // last, so that it ends before the rest is destroyed
};

}  // namespace lode
