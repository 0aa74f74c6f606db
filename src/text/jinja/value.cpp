#include "text/jinja/value.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/jinja/strings.hpp"

namespace lode::jinja {

void check_weight(size_t weight) {
  if (weight > kMaxWeight) reject("expected values of at most {} MiB", kMaxWeight >> 20);
}

Value::Value(MarkedText text) : weight_(text.size()) {
  check_weight(weight_);
  data_ = std::make_shared<const MarkedText>(std::move(text));
}

Value::Value(List items, bool tuple) : tuple_(tuple) {
  for (const Value& item : items) contain(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) {
  for (const auto& [key, value] : entries.entries()) {
    contain(key);
    contain(value);
  }
  data_ = std::make_shared<const Dict>(std::move(entries));
}

void Value::contain(const Value& item) {
  weight_ += kItemWeight + item.weight_;
  check_weight(weight_);
  depth_ = std::max(depth_, item.depth_ + 1);
  if (depth_ > kMaxValueDepth) reject("expected values at most {} levels deep", kMaxValueDepth);
}

Value Value::foreign(const Json& json) {
  if (json.is_string()) return MarkedText::foreign(json.get<std::string>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<int64_t>() < 0) return json.get<double>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_array()) {
    check_weight(json.size() * kItemWeight);
    List items;
    for (const Json& item : json) items.push_back(foreign(item));
    return items;
  }
  if (json.is_object()) {
    Dict entries;
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      entries.set(MarkedText::foreign(key), foreign(value));
    }
    return entries;
  }
  return None{};
}

int64_t Value::integer() const {
  if (const auto* flag = get<bool>()) return *flag ? 1 : 0;
  if (!is<int64_t>()) mismatch("an integer");
  return *get<int64_t>();
}

double Value::number() const {
  if (!is_number()) mismatch("a number");
  return is<double>() ? *get<double>() : static_cast<double>(integer());
}

const MarkedText& Value::text() const {
  if (!is<MarkedText>()) mismatch("a string");
  return *get<MarkedText>();
}

const Dict& Value::dict() const {
  if (!is<Dict>()) mismatch("a mapping");
  return *get<Dict>();
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  return weight_ > 0 || is<Function>() || is<Namespace>();
}

Value Value::sequence() const {
  if (is<List>()) return *this;
  List items;
  if (const auto* entries = get<Dict>()) {
    for (const auto& [key, value] : entries->entries()) items.push_back(key);
  } else if (const auto* string = get<MarkedText>()) {
    check_weight(string->size() * kItemWeight);
    const std::vector<uint32_t> offsets = character_offsets(string->str());
    for (size_t i = 0; i + 1 < offsets.size(); ++i) {
      items.emplace_back(string->slice(offsets[i], offsets[i + 1]));
    }
  } else if (!is<Undefined>()) {
    mismatch("something to loop over");
  }
  return items;
}

size_t Value::length() const {
  if (const auto* string = get<MarkedText>()) return count_characters(string->str());
  if (const auto* items = get<List>()) return items->size();
  if (const auto* entries = get<Dict>()) return entries->entries().size();
  if (!is<Undefined>()) mismatch("something with a length");
  return 0;
}

void Value::mismatch(std::string_view expected) const {
  constexpr std::array kNames = {
      "an undefined value", "none",        "a boolean", "an integer", "a float",
      "a function",         "a namespace", "a string",  "a list",     "a mapping"};
  if (const auto* undefined = get<Undefined>(); undefined && !undefined->name.empty()) {
    reject("expected {}, but '{}' is undefined", expected, undefined->name);
  }
  reject("expected {}, found {}", expected, kNames[data_.index()]);
}

bool Value::operator==(const Value& other) const {
  if (is_integral() && other.is_integral()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (data_.index() != other.data_.index() || weight_ != other.weight_) return false;
  if (is<MarkedText>()) return text().str() == other.text().str();
  if (is<List>()) return tuple_ == other.tuple_ && *get<List>() == *other.get<List>();
  if (is<Dict>()) {
    return length() == other.length() &&
           std::ranges::all_of(dict().entries(), [&](const Dict::Entry& entry) {
             const Value* value = other.dict().find(entry.first.text().str());
             return value && *value == entry.second;
           });
  }
  if (is<Namespace>()) return *get<Namespace>() == *other.get<Namespace>();
  if (is<Function>()) return get<Function>()->name == other.get<Function>()->name;
  return true;
}

void Dict::set(const Value& key, Value value) {
  const auto [place, added] = index_.emplace(key.text().str(), entries_.size());
  if (added) entries_.emplace_back(key, Value());
  entries_[place->second].second = std::move(value);
}

const Value* Dict::find(std::string_view key) const {
  const auto place = index_.find(key);
  return place == index_.end() ? nullptr : &entries_[place->second].second;
}

List Arguments::bind(const std::vector<std::string_view>& parameters) const {
  if (positional.size() > parameters.size()) {
    reject("expected at most {} arguments, found {}", parameters.size(), positional.size());
  }
  List values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const size_t i = std::ranges::find(parameters, name) - parameters.begin();
    if (i < positional.size() || i == parameters.size()) reject("unexpected argument '{}'", name);
    values[i] = value;
  }
  return values;
}

}  // namespace lode::jinja
