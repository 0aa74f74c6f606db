// The precisions of the KV cache.
#pragma once

#include "base/portable.hpp"

namespace lode {

/// With 16 bits a number is binary16, and with fewer a code of kv_rounding.hpp.
struct KvType {
  int key_bits = 16;
  int value_bits = 16;

  LODE_SHARED bool has_codes() const { return key_bits < 16; }
  bool operator==(const KvType&) const = default;
};

inline constexpr KvType kKvFp16 = {16, 16};
inline constexpr KvType kKvInt8 = {8, 8};
inline constexpr KvType kKvK8V4 = {8, 4};
inline constexpr KvType kKvQ4 = {4, 4};

}  // namespace lode
