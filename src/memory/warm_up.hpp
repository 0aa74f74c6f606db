#pragma once

#include <cstddef>
#include <span>

namespace lode {

/// Starts to bring the values into the processor's cache.
template <class T>
void warm_up(std::span<T> values) {
  constexpr size_t kLine = 64;
  const auto bytes = std::as_bytes(values);
  for (size_t at = 0; at < bytes.size(); at += kLine) __builtin_prefetch(&bytes[at]);
}

}  // namespace lode
