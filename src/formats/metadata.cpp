#include "formats/metadata.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace lode {
namespace {

using Integers = MetadataValue::Integers;
using Reals = MetadataValue::Reals;
using Strings = MetadataValue::Strings;

std::string show(int64_t item) { return std::to_string(item); }
std::string show(double item) { return fmt::format("{:g}", item); }
std::string show(const std::string& item) { return quote(item); }

}  // namespace

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 60;
  size_t length = std::min(text.size(), kLongest);
  while (length < text.size() && length > 0 && (text[length] & 0xC0) == 0x80) --length;
  std::string quoted = "\"";
  for (const char letter : text.substr(0, length)) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter == '\n') {
      quoted += "\\n";
    } else if (byte < ' ') {
      quoted += fmt::format("\\x{:02x}", byte);
    } else {
      quoted += letter;
    }
  }
  return quoted + (length < text.size() ? "…\"" : "\"");
}

std::string MetadataValue::describe() const {
  if (type == ValueType::kBool && !is_array) {
    return std::get<Integers>(items).front() != 0 ? "true" : "false";
  }
  const auto describe_items = [&](const auto& values) {
    if (!is_array) return show(values.front());
    constexpr size_t kShown = 4;
    std::string list;
    for (size_t i = 0; i < std::min(values.size(), kShown); ++i) {
      list += (i > 0 ? ", " : "") + show(values[i]);
    }
    if (values.size() <= kShown) return "[" + list + "]";
    constexpr std::array kKinds = {"integers", "numbers", "strings"};
    return fmt::format("[{} {}: {}, …]", values.size(), kKinds[items.index()], list);
  };
  return std::visit(describe_items, items);
}

template <class Items>
const Items& Metadata::items(std::string_view key, std::string_view expected, bool scalar) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    reject("the model's metadata lacks the key {}: download or convert the model again", key);
  }
  const auto* found = std::get_if<Items>(&entry->second.items);
  if (found == nullptr || (scalar && found->size() != 1)) {
    reject("metadata key {}: expected {}, found {}; download or convert the model again", key,
           expected, entry->second.describe());
  }
  return *found;
}

int64_t Metadata::integer(std::string_view key) const {
  return items<Integers>(key, "an integer", true).front();
}

double Metadata::real(std::string_view key) const {
  return items<Reals>(key, "a floating-point number", true).front();
}

const std::string& Metadata::string(std::string_view key) const {
  return items<Strings>(key, "a string", true).front();
}

int64_t Metadata::integer(std::string_view key, int64_t fallback) const {
  return has(key) ? integer(key) : fallback;
}

double Metadata::real(std::string_view key, double fallback) const {
  return has(key) ? real(key) : fallback;
}

bool Metadata::boolean(std::string_view key, bool fallback) const {
  return has(key) ? boolean(key) : fallback;
}

std::string Metadata::string(std::string_view key, std::string_view fallback) const {
  return has(key) ? string(key) : std::string(fallback);
}

const Integers& Metadata::integers(std::string_view key) const {
  return items<Integers>(key, "an array of integers", false);
}

const Reals& Metadata::reals(std::string_view key) const {
  return items<Reals>(key, "an array of floating-point numbers", false);
}

const Strings& Metadata::strings(std::string_view key) const {
  return items<Strings>(key, "an array of strings", false);
}

void Metadata::set(std::string key, MetadataValue value) {
  entries_.insert_or_assign(std::move(key), std::move(value));
}

void Metadata::set_integer(std::string key, int64_t value, ValueType type) {
  set(std::move(key), {type, false, Integers{value}});
}

void Metadata::set_real(std::string key, double value) {
  set(std::move(key), {ValueType::kF32, false, Reals{static_cast<float>(value)}});
}

void Metadata::set_boolean(std::string key, bool value) {
  set_integer(std::move(key), value ? 1 : 0, ValueType::kBool);
}

void Metadata::set_string(std::string key, std::string value) {
  set(std::move(key), {ValueType::kString, false, Strings{std::move(value)}});
}

void Metadata::set_integers(std::string key, Integers values, ValueType type) {
  set(std::move(key), {type, true, std::move(values)});
}

void Metadata::set_strings(std::string key, Strings values) {
  set(std::move(key), {ValueType::kString, true, std::move(values)});
}

}  // namespace lode
