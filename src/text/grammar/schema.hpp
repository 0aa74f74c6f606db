// Reading a JSON Schema: what is refused, and what the rest asks of a value.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/numbers.hpp"
#include "text/json.hpp"

namespace lode::grammar {

inline constexpr size_t kMaxSubschemas = 5000;
/// Of schemas in schemas, and of `$ref`, `allOf`, `anyOf` and `oneOf` that apply to one value.
inline constexpr int kMaxSchemaDepth = 24;
/// For multiplying out the alternatives.
inline constexpr size_t kMaxSchemaSteps = 1'000'000;

/// Schemas that must all hold. None at all allow any value.
using Terms = std::vector<const Json*>;

struct Property {
  std::string_view name;
  Terms terms{};
  bool required = false;
};

/// One way to satisfy some terms, with no reference or alternative left at its top.
struct Form {
  enum Type : uint8_t {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kFraction = 8,
    kString = 16,
    kArray = 32,
    kObject = 64,
    kAny = 127,
  };

  uint8_t types = kAny;
  std::optional<std::vector<const Json*>> values;  ///< If set, these are all, whatever follows

  Interval interval;

  Count length;
  std::optional<std::string_view> pattern;  ///< Whose strings are all within `length`

  std::vector<Terms> first_items;
  Terms later_items;
  Count items;

  std::vector<Property> properties;
  Terms other_properties;
  bool invites_others = false;  ///< `additionalProperties` is spelled out, or nothing else is
};

/// Every function throws an InputError that names the keyword and its place.
class Schema {
 public:
  /// Checks all of `root`, which must outlive this. Errors start with `name`. Schemas that share
  /// `steps` share kMaxSchemaSteps.
  Schema(const Json& root, std::string name, size_t& steps);

  Terms root() const { return {&root_}; }

  /// A value satisfies `terms` if it has one of these forms.
  std::vector<Form> forms(const Terms& terms);

  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  [[noreturn]] void refuse(const Json& schema, std::string_view keyword,
                           std::string_view problem) const;
  void spend(size_t steps);

  void check(const Json& schema, const std::string& place, int depth);
  void check_keyword(const Json& schema, const std::string& keyword, const Json& value, int depth);
  void check_exclusive(const Json& schema);
  bool exclude(const std::vector<Form>& some, const std::vector<Form>& others, bool by_property);

  const Json& target(const Json& schema) const;
  std::vector<Terms> alternatives(const Json& schema, int depth);
  std::vector<Terms> combine(const std::vector<Terms>& some, const std::vector<Terms>& others);

  Form merge(const Terms& terms);
  void merge_values(const Terms& terms, Form& form);
  void merge_strings(const Terms& terms, Form& form);
  void merge_items(const Terms& terms, Form& form);
  void merge_properties(const Terms& terms, Form& form);

  const Json& root_;
  std::string name_;
  std::map<const Json*, std::string> places_;  ///< Of all subschemas, as JSON pointers
  Terms with_one_of_;
  size_t& steps_;
};

}  // namespace lode::grammar
