#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <compare>

#include "base/error.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace lode::jinja {
namespace {

/// Division rounds down, and a remainder has the sign of the divisor.
int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflow = false;
  if (op == Operator::kAdd) {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == Operator::kSubtract) {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == Operator::kMultiply) {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (a == INT64_MIN && b == -1) {
    overflow = true;
  } else {
    const int64_t down = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = op == Operator::kFloorDivide ? a / b - down : a % b + down * b;
  }
  if (overflow) reject("expected a result that fits 64 bits from {} and {}", a, b);
  return result;
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  const bool divides = op >= Operator::kDivide && op <= Operator::kModulo;
  if (divides && b == 0) reject("division by zero");
  if (op == Operator::kDivide) return a / b;
  if (left.is_integral() && right.is_integral()) {
    return integer_arithmetic(op, left.integer(), right.integer());
  }
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return op == Operator::kModulo ? rest : std::round((a - rest) / b);
}

Value concatenate(const Value& left, const Value& right) {
  MarkedText text;
  print(text, left);
  print(text, right);
  return text;
}

Value add(const Value& left, const Value& right) {
  if (left.is<MarkedText>()) {
    if (!right.is<MarkedText>()) right.mismatch("a string to add to a string");
    return concatenate(left, right);
  }
  if (const auto* first = left.get<List>()) {
    const auto* second = right.get<List>();
    if (!second || left.is_tuple() != right.is_tuple()) right.mismatch("a list to add to a list");
    List items = *first;
    items.insert(items.end(), second->begin(), second->end());
    return {std::move(items), left.is_tuple()};
  }
  return arithmetic(Operator::kAdd, left, right);
}

Value multiply(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return arithmetic(Operator::kMultiply, left, right);
  if (left.is_number()) return multiply(right, left);
  const size_t count = std::clamp<int64_t>(right.integer(), 0, left.truthy() ? kMaxWeight + 1 : 0);
  check_weight(count * left.weight());
  if (const auto* items = left.get<List>()) {
    List repeated;
    for (size_t i = 0; i < count; ++i)
      repeated.insert(repeated.end(), items->begin(), items->end());
    return {std::move(repeated), left.is_tuple()};
  }
  const MarkedText& text = left.text();
  std::string repeated;
  for (size_t i = 0; i < count; ++i) repeated += text.str();
  return text.derive(std::move(repeated));
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (left.is<MarkedText>()) return left.text().str() <=> right.text().str();
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  return left.number() <=> right.number();
}

bool contains(const Value& container, const Value& item) {
  if (const auto* text = container.get<MarkedText>()) {
    return find(text->str(), item.text().str()) != std::string_view::npos;
  }
  if (const auto* dict = container.get<Dict>()) {
    return item.is<MarkedText>() && dict->find(item.text().str()) != nullptr;
  }
  const Value items = container.sequence();
  return std::ranges::contains(*items.get<List>(), item);
}

}  // namespace

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kAdd:
      return add(left, right);
    case Operator::kMultiply:
      return multiply(left, right);
    case Operator::kConcatenate:
      return concatenate(left, right);
    case Operator::kEqual:
      return left == right;
    case Operator::kNotEqual:
      return left != right;
    case Operator::kLess:
      return std::is_lt(compare(left, right));
    case Operator::kLessOrEqual:
      return std::is_lteq(compare(left, right));
    case Operator::kGreater:
      return std::is_gt(compare(left, right));
    case Operator::kGreaterOrEqual:
      return std::is_gteq(compare(left, right));
    case Operator::kIn:
      return contains(right, left);
    case Operator::kNotIn:
      return !contains(right, left);
    default:
      return arithmetic(op, left, right);
  }
}

Value subscript(const Value& object, const Value& key) {
  if (object.is<Undefined>()) object.mismatch("something with items");
  if (const auto* name = key.get<MarkedText>()) {
    if (const auto* dict = object.get<Dict>()) {
      if (const Value* value = dict->find(name->str())) return *value;
    } else if (const auto* space = object.get<Namespace>()) {
      if (const auto entry = (*space)->find(name->str()); entry != (*space)->end()) {
        return entry->second;
      }
    }
    constexpr size_t kLongestName = 64;
    return Undefined{name->str().substr(0, kLongestName)};
  }
  if (!key.is_integral() || !(object.is<List>() || object.is<MarkedText>())) return {};
  const auto size = static_cast<int64_t>(object.length());
  const int64_t i = key.integer() + (key.integer() < 0 ? size : 0);
  if (i < 0 || i >= size) return {};
  return object.is<List>() ? (*object.get<List>())[i] : slice(object, i, i + 1, None{});
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is<List>() && !object.is<MarkedText>()) object.mismatch("a list or a string");
  const auto size = static_cast<int64_t>(object.length());
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) reject("expected a step other than 0 in a slice");

  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto bound = [&](const Value& index, int64_t fallback) {
    if (index.is<None>()) return fallback;
    return std::clamp(index.integer() + (index.integer() < 0 ? size : 0), low, high);
  };
  const int64_t first = bound(start, stride > 0 ? low : high);
  const int64_t last = bound(stop, stride > 0 ? high : low);

  if (const auto* text = object.get<MarkedText>(); text && stride == 1) {
    const std::vector<uint32_t> offsets = character_offsets(text->str());
    return text->slice(offsets[first], offsets[last]);
  }
  const Value all = object.sequence();
  List items;
  for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) {
    items.push_back((*all.get<List>())[i]);
  }
  return object.is<List>() ? Value(std::move(items), object.is_tuple()) : join(items, {});
}

}  // namespace lode::jinja
