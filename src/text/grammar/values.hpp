// The JSON texts that a schema allows.
#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/characters.hpp"
#include "text/grammar/schema.hpp"

namespace lode::grammar {

/// White space is one blank, or a new line with at most this many blanks and tabs.
inline constexpr uint32_t kMaxIndent = 32;

/// Adds rules for the values of one schema to a grammar. Properties come in the schema's order.
class ValueRules {
 public:
  /// Both must outlive this.
  ValueRules(Grammar& grammar, Schema& schema);

  /// The rule for the values that satisfy `terms`.
  NodeId rule(const Terms& terms);
  /// The rule for the values of one form.
  NodeId rule(const Form& form);

 private:
  /// Returns a rule at once and builds it later, as references may form long chains and circles.
  NodeId promise(Terms terms);
  void keep_promises();

  NodeId value(const Form& form);
  NodeId number(const Interval& interval, bool integers);
  NodeId string(const Form& form);
  NodeId array(const Form& form);
  NodeId object(const Form& form);
  NodeId other_name(const std::vector<Property>& properties);

  NodeId character(const CharacterSet& set);
  /// `sign` and any white space after it.
  NodeId spaced(std::string_view sign, NodeId next);

  Grammar& grammar_;
  Schema& schema_;
  NodeId space_;
  NodeId text_;  ///< The inside of a string, with a tally for each character
  std::map<Terms, NodeId> rules_;
  std::vector<std::pair<Terms, NodeId>> promised_;
  std::map<std::pair<Interval, bool>, NodeId> numbers_;
  std::map<CharacterSet, NodeId> characters_;
};

/// The rule that `rules` has for `key`, which `build` makes the first time.
template <class Key>
NodeId shared_rule(std::map<Key, NodeId>& rules, const Key& key, const auto& build) {
  const auto found = rules.find(key);
  return found != rules.end() ? found->second : rules.emplace(key, build()).first->second;
}

}  // namespace lode::grammar
