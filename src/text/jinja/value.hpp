// The values of a template, which behave as Python's do in Jinja's immutable sandbox.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/json.hpp"
#include "text/marked_text.hpp"

namespace lode::jinja {

/// A template comes with a model file, so it is not trusted to be modest. No value, and no output,
/// may weigh more than this: a string weighs its bytes, and every item of a container kItemWeight
/// besides its own weight.
inline constexpr size_t kMaxWeight = size_t{256} << 20;
inline constexpr size_t kItemWeight = 64;
inline constexpr int kMaxValueDepth = 128;

/// Throws InputError above kMaxWeight.
void check_weight(size_t weight);

class Value;
class Dict;
struct Node;

using List = std::vector<Value>;
using Variables = std::map<std::string, Value, std::less<>>;

struct Undefined {
  std::string name;  ///< Of what was looked for, if known
};

struct None {};

/// A macro, or else a built-in function.
struct Function {
  const Node* macro = nullptr;
  std::string_view name;
};

/// The one thing that can change. The interpreter owns it, so a cycle leaks nothing.
using Namespace = Variables*;

/// Immutable, and cheap to copy.
class Value {
 public:
  Value() = default;
  Value(Undefined value) : data_(std::move(value)) {}
  Value(None value) : data_(value) {}
  Value(bool value) : data_(value) {}
  Value(int64_t value) : data_(value) {}
  Value(double value) : data_(value) {}
  Value(Function value) : data_(value) {}
  Value(Namespace value) : data_(value) {}
  Value(MarkedText text);
  Value(List items, bool tuple = false);
  Value(Dict entries);
  Value(const char*) = delete;

  /// A string of the template's own.
  static Value trusted(std::string_view text) { return MarkedText(std::string(text)); }

  /// Every string in it, keys included, is foreign.
  static Value foreign(const Json& json);

  /// Null unless the value is a T.
  template <class T>
  const T* get() const {
    if constexpr (std::is_same_v<T, MarkedText> || std::is_same_v<T, List> ||
                  std::is_same_v<T, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }

  template <class T>
  bool is() const {
    return get<T>() != nullptr;
  }

  bool is_tuple() const { return tuple_; }
  bool is_integral() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integral() || is<double>(); }
  size_t weight() const { return weight_; }

  // These throw InputError for a value of another type.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  const Dict& dict() const;

  bool truthy() const;
  /// What a loop over it yields: items, keys or characters. Always a list.
  Value sequence() const;
  size_t length() const;

  /// Throws InputError, saying what this is instead.
  [[noreturn]] void mismatch(std::string_view expected) const;

  bool operator==(const Value& other) const;

 private:
  void contain(const Value& item);

  std::variant<Undefined, None, bool, int64_t, double, Function, Namespace,
               std::shared_ptr<const MarkedText>, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>>
      data_;
  size_t weight_ = 0;
  int depth_ = 0;
  bool tuple_ = false;
};

/// Keeps the order of insertion. The keys are strings.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  void set(const Value& key, Value value);
  void set(const char* key, Value value) { set(Value::trusted(key), std::move(value)); }
  const Value* find(std::string_view key) const;
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  std::map<std::string_view, size_t> index_;  ///< The keys own the text
};

/// The arguments of a call.
struct Arguments {
  using Named = std::pair<std::string_view, Value>;

  List positional;
  std::vector<Named> named;

  /// One value for each of `parameters`, undefined where none was given. Throws InputError for
  /// an argument too many, so that none is ever ignored.
  List bind(const std::vector<std::string_view>& parameters) const;
};

}  // namespace lode::jinja
