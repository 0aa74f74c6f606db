#include "memory/slot_cache.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "memory/warm_up.hpp"

namespace lode {
namespace {

constexpr double kInfinity = Tournament::kInfinity;

}  // namespace

SlotCache::SlotCache(std::vector<size_t> sizes, int experts, size_t bytes, Worth worth,
                     size_t first_slot)
    : sizes_(std::move(sizes)),
      experts_(experts),
      end_(bytes),
      worth_(std::move(worth)),
      pools_(sizes_.size()),
      homes_(sizes_.size() * experts),
      held_(homes_.size()) {
  pool_of_layer_.reserve(sizes_.size());
  for (const size_t size : sizes_) {
    pool_of_layer_.push_back(static_cast<int>(std::ranges::find(sizes_, size) - sizes_.begin()));
  }
  size_t end = first_slot;
  for (size_t turn = 0; turn < homes_.size(); ++turn) {
    const size_t layer = turn % sizes_.size();
    if (end + sizes_[layer] > bytes) continue;
    std::vector<int>& members = pools_[pool_of_layer_[layer]].slots;
    slots_.push_back({end, end + sizes_[layer], kEmpty, pool_of_layer_[layer],
                      static_cast<int>(members.size())});
    members.push_back(static_cast<int>(slots_.size()) - 1);
    end += sizes_[layer];
  }
  for (Pool& pool : pools_) pool.worths = Tournament(static_cast<int>(pool.slots.size()));
  spots_.reserve(experts);
  shielded_.reserve(experts);
  end_own_ = static_cast<int>(slots_.size());
  clear();
}

void SlotCache::confine(size_t first, size_t end) {
  first_ = first;
  end_ = end;
  const auto number = [&](auto slot) { return static_cast<int>(slot - slots_.begin()); };
  const int old_first = first_own_;
  const int old_end = end_own_;
  first_own_ = number(std::ranges::lower_bound(slots_, first, {}, &Slot::offset));
  end_own_ = number(std::ranges::upper_bound(slots_, end, {}, &Slot::end));
  for (const auto& [before, now] : {std::pair(old_first, first_own_), {old_end, end_own_}}) {
    for (int slot = std::min(before, now); slot < std::max(before, now); ++slot) {
      assign(slot, kEmpty);
    }
  }
}

void SlotCache::fill() {
  // Experts of equal worth are taken from the layers in turn.
  std::vector<ExpertId> order;
  for (int index = 0; index < experts_; ++index) {
    for (int layer = 0; layer < std::ssize(sizes_); ++layer) {
      order.push_back(layer * experts_ + index);
    }
  }
  std::ranges::stable_sort(order, std::greater(), std::cref(worth_));

  // The best go farthest from the end that is borrowed.
  std::vector<size_t> taken(pools_.size());
  for (const ExpertId expert : order) {
    const std::vector<int>& members = pools_[pool_of(expert)].slots;
    size_t& count = taken[pool_of(expert)];
    if (count < members.size()) assign(members[members.size() - ++count], expert);
  }
}

std::span<const SlotCache::Spot> SlotCache::place(std::span<const ExpertId> experts, Admit admit) {
  if (experts.empty()) return {};
  const size_t size = sizes_[experts.front() / experts_];
  if (experts.size() * size > room()) {
    fail("a layer needs {} experts of {} at once, but only {} was planned for them", experts.size(),
         format_bytes(size), format_bytes(room()));
  }

  begin_turn(experts);
  // Where some may be left over, the slots that they would then empty are no use to the others.
  admit_absent(experts, admit, admit == Admit::kBetter ? first_ + count_absent(experts) * size : 0);
  borrow(experts, size);
  return spots_;
}

std::span<const SlotCache::Spot> SlotCache::offer(std::span<const ExpertId> experts) {
  if (experts.empty()) return {};
  begin_turn(experts);
  admit_absent(experts, Admit::kBetter, 0);
  return spots_;
}

// Finding the weakest slots brings their stale worths up to date, and their part of the tournament
// into the processor's cache, from which the experts' weights have long pushed it.
void SlotCache::prepare(int layer, int slots) {
  const size_t first = static_cast<size_t>(layer) * experts_;
  warm_up(std::span(homes_).subspan(first, experts_));
  warm_up(std::span(held_).subspan(first, experts_));
  ++turn_;
  Pool& pool = pools_[pool_of_layer_[layer]];
  set_aside_.clear();
  while (std::ssize(set_aside_) < slots) {
    const Tournament::Entry least = weakest(pool, 0);
    if (least.value == kInfinity) break;
    set_aside_.push_back(least);
    pool.worths.set(least.index, kInfinity);
  }
  for (const auto& [value, index] : set_aside_) pool.worths.set(index, value);
}

void SlotCache::begin_turn(std::span<const ExpertId> experts) {
  ++turn_;
  spots_.clear();
  for (const ExpertId expert : experts) {
    homes_[expert].turn = turn_;
    spots_.push_back({find(expert), find(expert) == kAbsent});
  }
}

/// Uses no slot before the offset `floor`.
void SlotCache::admit_absent(std::span<const ExpertId> experts, Admit admit, size_t floor) {
  Pool& pool = pools_[pool_of(experts.front())];
  const auto offset_of = [&](int slot) { return slots_[slot].offset; };
  const auto first = static_cast<int>(
      floor == 0 ? 0
                 : std::ranges::lower_bound(pool.slots, floor, {}, offset_of) - pool.slots.begin());

  for (size_t i = 0; i < experts.size(); ++i) {
    if (!spots_[i].is_new) continue;
    const Tournament::Entry victim = weakest(pool, first);
    if (victim.value == kInfinity) break;
    if (admit == Admit::kBetter && victim.value >= worth_(experts[i])) continue;
    assign(pool.slots[victim.index], experts[i]);
    spots_[i].offset = find(experts[i]);
  }
  for (const ExpertId expert : shielded_) revalue(expert);
  shielded_.clear();
}

/// The slot to give up, from the pool's `first` on. Infinity if all of them are in use.
Tournament::Entry SlotCache::weakest(Pool& pool, int first) {
  while (true) {
    const Tournament::Entry least = pool.worths.least(first);
    if (std::isinf(least.value)) return least;
    const ExpertId expert = slots_[pool.slots[least.index]].expert;
    const bool in_use = homes_[expert].turn == turn_;
    const double worth = in_use ? kInfinity : worth_(expert);
    if (worth <= least.value) return least;
    if (in_use) shielded_.push_back(expert);
    pool.worths.set(least.index, worth);
  }
}

void SlotCache::borrow(std::span<const ExpertId> experts, size_t size) {
  // An expert whose own slot is emptied is one more to pass through.
  size_t needed = first_ + count_absent(experts) * size;
  if (needed == first_) return;
  for (int slot = first_own_; slot < end_own_ && slots_[slot].offset < needed; ++slot) {
    const ExpertId expert = slots_[slot].expert;
    if (expert == kEmpty) continue;
    if (homes_[expert].turn == turn_) needed += size;
    assign(slot, kEmpty);
  }
  size_t offset = first_;
  for (size_t i = 0; i < experts.size(); ++i) {
    if (find(experts[i]) == kAbsent) spots_[i] = {std::exchange(offset, offset + size), true};
  }
}

size_t SlotCache::count_absent(std::span<const ExpertId> experts) const {
  return std::ranges::count(experts, kAbsent, [&](ExpertId expert) { return find(expert); });
}

void SlotCache::assign(int slot, ExpertId expert) {
  Slot& place = slots_[slot];
  if (place.expert != kEmpty) {
    homes_[place.expert].offset = kAbsent;
    held_[place.expert].store(false, std::memory_order_relaxed);
  }
  place.expert = expert;
  const double vacancy = is_lent(slot) ? kInfinity : -kInfinity;
  pools_[place.pool].worths.set(place.rank, expert == kEmpty ? vacancy : worth_(expert));
  if (expert == kEmpty) return;
  homes_[expert].offset = place.offset;
  homes_[expert].slot = slot;
  held_[expert].store(true, std::memory_order_relaxed);
}

void SlotCache::revalue(ExpertId expert) {
  if (find(expert) == kAbsent) return;
  const Slot& place = slots_[homes_[expert].slot];
  pools_[place.pool].worths.set(place.rank, worth_(expert));
}

void SlotCache::drop(ExpertId expert) {
  if (find(expert) != kAbsent) assign(homes_[expert].slot, kEmpty);
}

void SlotCache::clear() {
  for (int slot = 0; slot < std::ssize(slots_); ++slot) assign(slot, kEmpty);
}

}  // namespace lode
