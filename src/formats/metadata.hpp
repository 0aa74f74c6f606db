// The key-value part of a GGUF file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lode {

/// The values are the type ids of GGUF files.
enum class ValueType : uint8_t {
  kU8 = 0,
  kI8 = 1,
  kU16 = 2,
  kI16 = 3,
  kU32 = 4,
  kI32 = 5,
  kF32 = 6,
  kBool = 7,
  kString = 8,
  kU64 = 10,
  kI64 = 11,
  kF64 = 12,
};

/// Text from a file, made fit for a message: quoted, shortened and free of control characters.
std::string quote(std::string_view text);

/// A scalar (one item) or an array. Booleans count as integers, and a kU64 keeps its bits.
struct MetadataValue {
  using Integers = std::vector<int64_t>;
  using Reals = std::vector<double>;
  using Strings = std::vector<std::string>;

  ValueType type = ValueType::kU32;
  bool is_array = false;
  std::variant<Integers, Reals, Strings> items;

  /// One short line, such as `48` or `[248320 strings: "!", "\"", …]`.
  std::string describe() const;
  bool operator==(const MetadataValue&) const = default;
};

/// Reading a key that is missing, or that holds another kind of value, is an InputError.
class Metadata {
 public:
  using Entries = std::map<std::string, MetadataValue, std::less<>>;

  const Entries& entries() const { return entries_; }
  bool has(std::string_view key) const { return entries_.contains(key); }

  /// Of any width and sign.
  int64_t integer(std::string_view key) const;
  double real(std::string_view key) const;
  bool boolean(std::string_view key) const { return integer(key) != 0; }
  const std::string& string(std::string_view key) const;

  // With a fallback for a missing key.
  int64_t integer(std::string_view key, int64_t fallback) const;
  double real(std::string_view key, double fallback) const;
  bool boolean(std::string_view key, bool fallback) const;
  std::string string(std::string_view key, std::string_view fallback) const;

  // Arrays. A scalar reads as an array of one.
  const MetadataValue::Integers& integers(std::string_view key) const;
  const MetadataValue::Reals& reals(std::string_view key) const;
  const MetadataValue::Strings& strings(std::string_view key) const;

  void set(std::string key, MetadataValue value);
  void set_integer(std::string key, int64_t value, ValueType type = ValueType::kU32);
  void set_real(std::string key, double value);
  void set_boolean(std::string key, bool value);
  void set_string(std::string key, std::string value);
  void set_integers(std::string key, MetadataValue::Integers values,
                    ValueType type = ValueType::kI32);
  void set_strings(std::string key, MetadataValue::Strings values);
  void erase(const std::string& key) { entries_.erase(key); }

 private:
  template <class Items>
  const Items& items(std::string_view key, std::string_view expected, bool scalar) const;

  Entries entries_;
};

}  // namespace lode
