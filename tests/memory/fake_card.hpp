// A device that offloads experts but runs nothing, and knows which of the host's memory it can
// read.
#pragma once

#include <algorithm>
#include <list>

#include "ops/backend.hpp"

namespace lode::test {

class FakeCard final : public Device {
 public:
  /// The system lets no more than `pinnable` bytes of the caller's be pinned.
  explicit FakeCard(size_t pinnable = SIZE_MAX) : pinnable_(pinnable) {}

  std::string name() const override { return "the card"; }
  size_t free_bytes() const override { return 0; }
  int prompt_rows() const override { return 4096; }
  size_t weight_bytes(const Matrix& weights, Use /*use*/) const override { return weights.bytes(); }
  bool offloads() const override { return true; }

  /// About Flash-Next's, for each value of the width.
  size_t working_bytes(const Shape& shape, const Capacity& capacity) const override {
    const size_t tokens = static_cast<size_t>(capacity.pages) * kPageSize;
    const int rows = capacity.expert_bytes > 0 ? 0 : capacity.rows;
    return shape.width * (11 * tokens + 100 * rows + 45'000 * capacity.slots) +
           capacity.expert_bytes;
  }
  size_t prompt_bytes(const Shape& shape, const Capacity& capacity) const override {
    return static_cast<size_t>(shape.width) * (100 * capacity.rows + 16 * capacity.sweep_rows);
  }

  std::shared_ptr<void> allocate_host(size_t bytes) override {
    const auto pages = std::make_shared<Pages>(bytes);
    return lease({pages->data(), bytes}, pages);
  }

  std::shared_ptr<void> pin(std::span<std::byte> pages) override {
    return pinned_bytes() + pages.size() <= pinnable_ ? lease(pages, nullptr) : nullptr;
  }

  std::unique_ptr<Backend> open(const Shape& /*shape*/, const Capacity& /*capacity*/) override {
    return nullptr;
  }

  size_t pinned_bytes() const {
    size_t bytes = 0;
    for (const auto& range : pinned_) bytes += range.size();
    return bytes;
  }

  bool can_read(const std::byte* start, size_t bytes) const {
    for (const std::byte* const end = start + bytes; start < end;) {
      const auto range = std::ranges::find_if(pinned_, [&](std::span<std::byte> each) {
        return each.data() <= start && start < std::to_address(each.end());
      });
      if (range == pinned_.end()) return false;
      start = std::to_address(range->end());
    }
    return true;
  }

 private:
  std::shared_ptr<void> lease(std::span<std::byte> range, std::shared_ptr<Pages> owner) {
    const auto entry = pinned_.insert(pinned_.end(), range);
    return {range.data(),
            [this, entry, owner = std::move(owner)](void* /*start*/) { pinned_.erase(entry); }};
  }

  size_t pinnable_;
  std::list<std::span<std::byte>> pinned_;
};

}  // namespace lode::test
