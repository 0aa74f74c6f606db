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

  /// Host memory for what only some passes have. The card reads it where it lies.
  class Attachments {
   public:
    /// Drops what it holds, and makes room for `bytes`.
    void reset(Driver& driver, size_t bytes);
    template <class T>
    const T* append(std::span<const T> values);

   private:
    Allocation memory_;
    size_t room_ = 0;
    size_t used_ = 0;
  };

  void check(const Batch& batch) const;
  void update_pages(const Span& span);
  void write_adjustments(const Batch& batch, AdjustmentList* lists);
  void write_image_vectors(const Batch& batch, Row* rows);

  Driver& driver_;
  int width_;
  Capacity capacity_;
  const Memory& memory_;
  std::vector<Slot> slots_;
  Allocation tables_;
  Attachments adjustments_, vectors_;
};

}  // namespace lode::gpu
