#include "ops/state_map.hpp"

#include <cstring>

namespace lode {

void Records::add(Part part) {
  if (part.bytes == 0) return;
  bytes_ += part.bytes;
  parts_.push_back(std::move(part));
}

void Records::add(void* array, size_t bytes) {
  const auto at = [=](int item) {
    return static_cast<std::byte*>(array) + static_cast<size_t>(item) * bytes;
  };
  add({bytes, [=](int item, std::byte* to) { std::memcpy(to, at(item), bytes); },
       [=](int item, const std::byte* from) { std::memcpy(at(item), from, bytes); }});
}

std::string Records::layout() const {
  std::string text;
  for (const Part& part : parts_) text += std::to_string(part.bytes) + ' ';
  return text;
}

void Records::save(int item, std::byte* to) const {
  for (const Part& part : parts_) {
    part.save(item, to);
    to += part.bytes;
  }
}

void Records::load(int item, const std::byte* from) const {
  for (const Part& part : parts_) {
    part.load(item, from);
    from += part.bytes;
  }
}

std::string kv_format(KvType type, const std::string& halves) {
  if (!type.has_codes()) return halves + " KV";
  return "mixed " + std::to_string(type.key_bits) + "-bit K and " +
         std::to_string(type.value_bits) + "-bit V";
}

}  // namespace lode
