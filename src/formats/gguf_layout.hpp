// What the reader and the writer of GGUF files agree on. A file is little-endian, and holds:
//
//   magic, version (u32), tensor count (u64), key count (u64)
//   each key: name, value type (u32), value
//   each tensor: name, dimension count (u32), extents (u64), weight type (u32), offset (u64)
//   padding to the alignment, and then the tensors' data, from which their offsets count
//
// A string is a length (u64) and bytes. An array is an item type (u32), a count (u64) and items.
#pragma once

#include <bit>
#include <string>

#include "formats/metadata.hpp"

namespace lode::gguf {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr uint32_t kVersion = 3;
inline constexpr uint32_t kArrayType = 9;
inline constexpr uint64_t kAlignment = 32;  // unless the key general.alignment says otherwise

/// Calls `visit` with a value of the C++ type that stores items of this type.
template <class Visitor>
void with_stored_type(ValueType type, Visitor visit) {
  // clang-format off
  switch (type) {
    case ValueType::kBool:
    case ValueType::kU8: return visit(uint8_t{});
    case ValueType::kI8: return visit(int8_t{});
    case ValueType::kU16: return visit(uint16_t{});
    case ValueType::kI16: return visit(int16_t{});
    case ValueType::kU32: return visit(uint32_t{});
    case ValueType::kI32: return visit(int32_t{});
    case ValueType::kU64: return visit(uint64_t{});
    case ValueType::kI64: return visit(int64_t{});
    case ValueType::kF32: return visit(float{});
    case ValueType::kF64: return visit(double{});
    case ValueType::kString: return visit(std::string{});
  }
  // clang-format on
}

/// The list in which a MetadataValue keeps items that a file stores as `Stored`.
template <class Stored>
using ItemsOf =
    std::conditional_t<std::is_integral_v<Stored>, MetadataValue::Integers,
                       std::conditional_t<std::is_floating_point_v<Stored>, MetadataValue::Reals,
                                          MetadataValue::Strings>>;

}  // namespace lode::gguf
