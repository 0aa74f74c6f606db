// Describes each batch to the card.
#pragma once

#include "gpu/driver.hpp"
#include "gpu/memory.hpp"

namespace lode::gpu {

/// Writes a batch's tables in host memory, from where the pass's first kernel fetches them.
class BatchWriter {
 public:
  BatchWriter(Driver& driver, const Shape& shape, const Capacity& capacity, const Memory& memory);

  /// Refuses a batch that does not fit the capacity. The pass before must have ended.
  void write(const Batch& batch);

  const uint8_t* tables() const { return tables_.get(); }
  int& window_start(int slot) { return slots_[slot].window_start; }

 private:
  struct Slot {
    int window_start = -1;       // of the last pass, if that was on the decode path
    std::vector<int32_t> pages;  // as the card has them
  };

  void check(const Batch& batch) const;
  void update_pages(const Span& span);
  void write_adjustments(const Batch& batch, AdjustmentList* lists);

  Driver& driver_;
  Capacity capacity_;
  const Memory& memory_;
  std::vector<Slot> slots_;
  Allocation tables_;
  Allocation adjustments_;
  size_t adjustment_room_ = 0;
};

}  // namespace lode::gpu
