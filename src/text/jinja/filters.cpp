// Filters and tests.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace lode::jinja {
namespace {

using Filter = Value (*)(const Value& input, const Arguments& arguments);

List items_of(const Value& value) { return *value.sequence().get<List>(); }

/// The first argument as a name, and the rest as the arguments of what it names.
std::pair<Value, Arguments> shift(Arguments arguments) {
  if (arguments.positional.empty()) reject("expected a name as the first argument, found nothing");
  Value first = arguments.positional[0];
  arguments.positional.erase(arguments.positional.begin());
  return {std::move(first), std::move(arguments)};
}

/// Follows a path such as "function.name".
Value follow(Value object, const Value& path) {
  for (const Value& name : split(path.text(), ".")) object = subscript(object, name);
  return object;
}

Value filter_default(const Value& input, const Arguments& arguments) {
  const List values = arguments.bind({"default_value", "boolean"});
  if (values[1].truthy() ? input.truthy() : !input.is<Undefined>()) return input;
  return arguments.positional.empty() ? to_string(values[0]) : values[0];
}

/// With the parameters that transformers gives it.
Value filter_tojson(const Value& input, const Arguments& arguments) {
  const List values = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style;
  style.ensure_ascii = values[0].truthy();
  style.sort_keys = values[3].truthy();
  if (!values[1].is<Undefined>() && !values[1].is<None>()) {
    style.indent = values[1].integer();
    style.item_separator = ",";
  }
  if (values[2].truthy()) {
    const List* separators = values[2].get<List>();
    if (!separators || separators->size() != 2) values[2].mismatch("two separators");
    style.item_separator = separators->front().text().str();
    style.key_separator = separators->back().text().str();
  }
  return to_json(input, style);
}

Value filter_join(const Value& input, const Arguments& arguments) {
  return join(items_of(input), to_string(arguments.bind({"d"})[0]).text());
}

Value filter_int(const Value& input, const Arguments& arguments) {
  const Value fallback = arguments.bind({"default"})[0];
  if (input.is_integral()) return input.integer();
  double number = input.is<double>() ? input.number() : NAN;
  if (input.is<MarkedText>()) {
    const std::string digits = strip(input.text(), Ends::kBoth).str();
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, number).ptr != end) number = NAN;
  }
  if (std::abs(number) < 0x1p63) return static_cast<int64_t>(number);
  return fallback.is<Undefined>() ? int64_t{0} : fallback;
}

Value filter_map(const Value& input, const Arguments& arguments) {
  List items = input.truthy() ? items_of(input) : List{};
  size_t weight = 0;
  for (Value& item : items) {
    if (arguments.positional.empty()) {
      const List values = arguments.bind({"attribute", "default"});
      item = follow(item, values[0]);
      if (item.is<Undefined>()) item = values[1];
    } else {
      const auto [name, rest] = shift(arguments);
      if (works_by_item(name.text().str())) reject("Lode does not map '{}'", name.text().str());
      item = apply_filter(name.text().str(), item, rest);
    }
    check_weight(weight += item.weight());
  }
  return items;
}

/// select, reject, selectattr and rejectattr.
template <bool kKeep, bool kByAttribute>
Value filter_select(const Value& input, const Arguments& arguments) {
  const auto [path, test] = kByAttribute ? shift(arguments) : std::pair(Value(), arguments);
  List kept;
  if (!input.truthy()) return kept;
  for (const Value& item : items_of(input)) {
    const Value subject = kByAttribute ? follow(item, path) : item;
    bool passes = subject.truthy();
    if (!test.positional.empty()) {
      const auto [name, rest] = shift(test);
      passes = apply_test(name.text().str(), subject, rest);
    }
    if (passes == kKeep) kept.push_back(item);
  }
  return kept;
}

const std::map<std::string_view, Filter> kFilters = {
    {"d", filter_default},
    {"default", filter_default},
    {"int", filter_int},
    {"join", filter_join},
    {"map", filter_map},
    {"reject", filter_select<false, false>},
    {"rejectattr", filter_select<false, true>},
    {"select", filter_select<true, false>},
    {"selectattr", filter_select<true, true>},
    {"tojson", filter_tojson},
};

const std::map<std::string_view, std::string_view> kFiltersThatAreStringMethods = {
    {"capitalize", "capitalize"}, {"lower", "lower"}, {"replace", "replace"}, {"trim", "strip"},
    {"upper", "upper"},
};

const std::map<std::string_view, Operator> kTestsThatAreOperators = {
    {"==", Operator::kEqual},       {"eq", Operator::kEqual},    {"equalto", Operator::kEqual},
    {"!=", Operator::kNotEqual},    {"ne", Operator::kNotEqual}, {"lt", Operator::kLess},
    {"le", Operator::kLessOrEqual}, {"gt", Operator::kGreater},  {"ge", Operator::kGreaterOrEqual},
    {"in", Operator::kIn},
};

}  // namespace

bool works_by_item(std::string_view name) {
  return name == "map" || name.starts_with("select") || name.starts_with("reject");
}

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  if (const auto filter = kFilters.find(name); filter != kFilters.end()) {
    return filter->second(input, arguments);
  }
  if (const auto method = kFiltersThatAreStringMethods.find(name);
      method != kFiltersThatAreStringMethods.end()) {
    return call_method(method->second, to_string(input), arguments);
  }

  if (!arguments.positional.empty() || !arguments.named.empty()) {
    reject("Lode does not know a filter '{}' that takes arguments", name);
  }
  if (name == "length" || name == "count") return static_cast<int64_t>(input.length());
  if (name == "string" || name == "safe") return to_string(input);
  if (name == "items") return input.is<Undefined>() ? List{} : call_method(name, input, {});
  if (name == "list") return items_of(input);
  if (name == "first") return subscript(input.sequence(), int64_t{0});
  if (name == "last") return subscript(input.sequence(), int64_t{-1});
  if (name == "reverse") {
    return slice(input.is<MarkedText>() ? input : items_of(input), None{}, None{}, int64_t{-1});
  }
  reject("Lode does not know the filter '{}'", name);
}

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments) {
  if (const auto test = kTestsThatAreOperators.find(name); test != kTestsThatAreOperators.end()) {
    return apply(test->second, input, arguments.bind({"other"})[0]).truthy();
  }

  if (!arguments.positional.empty() || !arguments.named.empty()) {
    reject("Lode does not know a test '{}' that takes arguments", name);
  }
  if (name == "defined") return !input.is<Undefined>();
  if (name == "undefined") return input.is<Undefined>();
  if (name == "none") return input.is<None>();
  if (name == "boolean") return input.is<bool>();
  if (name == "true") return input.is<bool>() && input.truthy();
  if (name == "false") return input.is<bool>() && !input.truthy();
  if (name == "integer") return input.is<int64_t>();
  if (name == "float") return input.is<double>();
  if (name == "number") return input.is_number();
  if (name == "string") return input.is<MarkedText>();
  if (name == "mapping") return input.is<Dict>();
  if (name == "iterable" || name == "sequence") {
    return input.is<MarkedText>() || input.is<List>() || input.is<Dict>() || input.is<Undefined>();
  }
  if (name == "odd" || name == "even") return (input.integer() % 2 == 0) == (name == "even");
  reject("Lode does not know the test '{}'", name);
}

}  // namespace lode::jinja
