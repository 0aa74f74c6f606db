// What Python's operators do with the values of a template.
#pragma once

#include <cstdint>

#include "text/jinja/value.hpp"

namespace lode::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

/// Integers have 64 bits here, and an overflow is an error.
Value apply(Operator op, const Value& left, const Value& right);

/// object[key], or undefined if there is no such item.
Value subscript(const Value& object, const Value& key);

/// object[start:stop:step], where each of the three may be none.
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace lode::jinja
