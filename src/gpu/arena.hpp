#pragma once

#include <cstdint>

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Hands out consecutive pieces of memory. One that starts at null measures what they would take,
/// so the code that lays buffers out is also the code that plans their size.
class Arena {
 public:
  explicit Arena(uint8_t* start = nullptr) : start_(reinterpret_cast<uintptr_t>(start)) {}

  /// Room for the product of `counts` items.
  template <class T, class... Counts>
  T* take(Counts... counts) {
    const size_t offset = used_;
    used_ += round_up((sizeof(T) * ... * static_cast<size_t>(counts)), kAlignment);
    return reinterpret_cast<T*>(start_ + offset);
  }

  /// Rows of input in both forms.
  Input take_input(int rows, int width) {
    const int groups = width / kGroup;
    return {take<CodeGroup>(rows, groups), take<SplitGroup>(rows, groups), groups};
  }

  /// Rows of input for matrices that take one form, which `only_for` then chooses.
  Input take_either_input(int rows, int width) {
    const int groups = width / kGroup;
    auto* memory = take<SplitGroup>(rows, groups);
    return {reinterpret_cast<CodeGroup*>(memory), memory, groups};
  }

  size_t used() const { return used_; }

 private:
  static constexpr size_t kAlignment = 256;

  uintptr_t start_;
  size_t used_ = 0;
};

/// What a `Layout` takes, whose constructor has an Arena before these arguments.
template <class Layout, class... Arguments>
size_t measure(const Arguments&... arguments) {
  Arena arena;
  [[maybe_unused]] const Layout layout(arena, arguments...);
  return arena.used();
}

template <class Layout, class... Arguments>
Layout lay_out(uint8_t* start, const Arguments&... arguments) {
  Arena arena(start);
  return Layout(arena, arguments...);
}

/// Leaves out the form that neither matrix takes.
inline Input only_for(Input input, const DeviceMatrix& first, const DeviceMatrix& second) {
  if (!first.takes_codes && !second.takes_codes) input.codes = nullptr;
  if (first.takes_codes && second.takes_codes) input.split = nullptr;
  return input;
}

inline Input only_for(const Input& input, const DeviceMatrix& matrix) {
  return only_for(input, matrix, matrix);
}

}  // namespace lode::gpu
