// Reading a request's JSON, with errors that name the field.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/json.hpp"

namespace lode {

/// A place in a request, which may be absent. A null is absent too. Every function throws a 400
/// for a value of the wrong type, and those without a fallback throw for an absent one.
class Field {
 public:
  /// `body` must outlive this and every field taken from it.
  explicit Field(const Json& body) : Field(&body, "") {}

  explicit operator bool() const { return json_ != nullptr; }
  const std::string& path() const { return path_; }
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;
  bool is_false() const;
  bool is(std::string_view text) const { return is_text() && this->text() == text; }

  Field operator[](std::string_view key) const;
  /// The first of these members that is present.
  Field any_of(std::initializer_list<std::string_view> keys) const;
  /// Absent beyond the end of the list.
  Field item(size_t index) const;
  // These are empty if the field is absent.
  std::vector<Field> items() const;
  /// The `integer` of each item. Far quicker than by `items`, which names each.
  std::vector<int32_t> integers(int32_t low, int32_t high) const;
  std::vector<std::pair<std::string, Field>> members() const;

  [[gnu::no_dangling]] const std::string& text() const;
  std::string text_or(std::string_view fallback) const;
  bool flag_or(bool fallback) const;
  double number(double low, double high) const;
  int64_t integer(int64_t low = INT32_MIN, int64_t high = INT32_MAX) const;
  /// For an object that is passed on whole.
  const Json& object() const;

  /// Throws unless absent or equal to `neutral`, the JSON with which the field asks for nothing.
  void forbid(std::string_view neutral = "null") const;

  [[noreturn]] void mismatch(std::string_view expected) const;
  [[noreturn]] void unsupported(std::string_view what, std::string_view mend) const;

 private:
  Field(const Json* json, std::string path);

  size_t size() const;

  const Json* json_;
  std::string path_;
};

}  // namespace lode
