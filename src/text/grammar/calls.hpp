// Tool calls as the model writes them (see call_parser.hpp), and the text around such tags.
#pragma once

#include <initializer_list>
#include <map>
#include <string_view>

#include "text/chat.hpp"
#include "text/grammar/characters.hpp"

namespace lode {
class ToolSchema;
}

namespace lode::grammar {

struct Form;
class Schema;

/// The rule for any bytes that hold none of `tags`, each of which has a `<` only at its start.
NodeId free_text(Grammar& grammar, std::initializer_list<std::string_view> tags);

/// Adds rules for calls to a grammar.
class CallRules {
 public:
  /// `grammar` must outlive this.
  explicit CallRules(Grammar& grammar) : grammar_(grammar) {}

  /// The rule for what stands between `<function=` and `</function>`. CallParser turns it into
  /// arguments that satisfy a strict tool's schema; of any other tool it is only well formed.
  NodeId function(const Tool& tool);

 private:
  NodeId any_parameters();
  NodeId strict_parameters(const Tool& tool);
  NodeId string(const Form& form, std::string_view name, const ToolSchema& reader,
                const Schema& schema);
  NodeId text(Count length, const CharacterSet& not_first);
  NodeId parameter_value(NodeId rule, NodeId next);

  Grammar& grammar_;
  size_t steps_ = 0;  // of all strict tools together
  NodeId any_parameters_ = kNever;
  std::map<CharacterSet, NodeId> texts_;
  std::map<CharacterSet, NodeId> characters_;
};

}  // namespace lode::grammar
