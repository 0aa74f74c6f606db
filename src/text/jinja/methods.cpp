// The methods of strings and mappings, and the global functions.
#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace lode::jinja {
namespace {

std::optional<std::string_view> optional_text(const Value& value) {
  if (value.is<Undefined>() || value.is<None>()) return std::nullopt;
  return value.text().str();
}

int64_t limit_of(const Value& value) { return value.is_integral() ? value.integer() : -1; }

Value string_method(std::string_view name, const MarkedText& text, const Arguments& arguments) {
  if (name == "startswith" || name == "endswith") {
    const Value affix = arguments.bind({"affix"})[0];
    const auto matches = [&](const Value& one) {
      return name == "startswith" ? text.str().starts_with(one.text().str())
                                  : text.str().ends_with(one.text().str());
    };
    return affix.is_tuple() ? std::ranges::any_of(*affix.get<List>(), matches) : matches(affix);
  }
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Ends ends = name == "strip" ? Ends::kBoth : name == "lstrip" ? Ends::kLeft : Ends::kRight;
    return strip(text, ends, optional_text(arguments.bind({"chars"})[0]));
  }
  if (name == "lower" || name == "upper" || name == "capitalize") {
    arguments.bind({});
    if (name == "capitalize") return change_case(text, Case::kCapitalized);
    return change_case(text, name == "lower" ? Case::kLower : Case::kUpper);
  }
  if (name == "split") {
    const List values = arguments.bind({"sep", "maxsplit"});
    return split(text, optional_text(values[0]), limit_of(values[1]));
  }
  if (name == "replace") {
    const List values = arguments.bind({"old", "new", "count"});
    return join(split(text, values[0].text().str(), limit_of(values[2])), values[1].text());
  }
  if (name == "join") return join(*arguments.bind({"items"})[0].sequence().get<List>(), text);
  if (name == "find") {
    const size_t at = find(text.str(), arguments.bind({"sub"})[0].text().str());
    if (at == std::string_view::npos) return int64_t{-1};
    return static_cast<int64_t>(count_characters(std::string_view(text.str()).substr(0, at)));
  }
  reject("Lode does not know the string method '{}'", name);
}

bool is_dict_method(std::string_view name) {
  return name == "get" || name == "items" || name == "keys" || name == "values";
}

Value dict_method(std::string_view name, const Dict& dict, const Arguments& arguments) {
  if (name == "get") {
    const List values = arguments.bind({"key", "default"});
    const Value* found = values[0].is<MarkedText>() ? dict.find(values[0].text().str()) : nullptr;
    if (found) return *found;
    return values[1].is<Undefined>() ? None{} : values[1];
  }
  arguments.bind({});
  List items;
  for (const auto& [key, value] : dict.entries()) {
    items.push_back(name == "items" ? Value({key, value}, true) : name == "keys" ? key : value);
  }
  return items;
}

Value range(const Arguments& arguments) {
  constexpr size_t kLongest = 100'000;  // As in Jinja's sandbox
  List values = arguments.bind({"start", "stop", "step"});
  if (values[1].is<Undefined>()) values[1] = std::exchange(values[0], int64_t{0});
  const Value step = values[2].is<Undefined>() ? int64_t{1} : values[2];
  const int64_t stop = values[1].integer();
  List items;
  for (Value i = values[0].integer(); step.integer() < 0 ? i.integer() > stop : i.integer() < stop;
       i = apply(Operator::kAdd, i, step)) {
    if (items.size() == kLongest) reject("expected a range of at most {} items", kLongest);
    items.push_back(i);
  }
  return items;
}

}  // namespace

Value call_method(std::string_view name, const Value& object, const Arguments& arguments) {
  if (const auto* text = object.get<MarkedText>()) return string_method(name, *text, arguments);
  if (is_dict_method(name)) return dict_method(name, object.dict(), arguments);
  object.mismatch(fmt::format("something with the method '{}'", name));
}

Value attribute(const Value& object, const Value& name) {
  if (object.is<Dict>() && is_dict_method(name.text().str())) return Function{.name = "method"};
  return subscript(object, name);
}

bool is_function(std::string_view name) { return name == "range" || name == "raise_exception"; }

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "range") return range(arguments);
  if (name == "raise_exception") {
    reject("{:.500}", to_string(arguments.bind({"message"})[0]).text().str());
  }
  reject("expected a method to be called on its object");
}

}  // namespace lode::jinja
