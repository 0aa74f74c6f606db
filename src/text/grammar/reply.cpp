#include "text/grammar/reply.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/grammar/calls.hpp"
#include "text/grammar/values.hpp"

namespace lode::grammar {
namespace {

NodeId answer_rule(Grammar& grammar, const AnswerSchema& answer) {
  const Json root = parse_json(answer.json, answer.name);
  size_t steps = 0;
  Schema schema(root, answer.name, steps);
  return ValueRules(grammar, schema).rule(schema.root());
}

NodeId calls(Grammar& grammar, const std::vector<NodeId>& functions, bool only_one) {
  NodeId any = kNever;
  for (const NodeId function : functions) any = grammar.either(any, function);
  const NodeId call = grammar.declare();
  const NodeId next = grammar.either(kReturn, only_one ? kNever : grammar.literal("\n", call));
  const NodeId end = grammar.literal("</function>\n</tool_call>", next);
  grammar.define(call, grammar.literal("<tool_call>\n<function=", grammar.call(any, end)));
  return call;
}

/// ReplyParser takes a `</think>` before a new line for the end wherever it stands. Inside a call
/// it would not, so the thinking holds none.
NodeId after_thinking(Grammar& grammar, bool has_tools, NodeId next) {
  const NodeId text = has_tools ? free_text(grammar, {"</think>", "<tool_call>"})
                                : free_text(grammar, {"</think>"});
  const NodeId end =
      grammar.literal("</think>\n", grammar.either(next, grammar.literal("\n", next)));
  return grammar.call(text, grammar.either(kReturn, end));
}

}  // namespace

std::shared_ptr<const Grammar> compile(const ReplyRules& rules) {
  const auto result = std::make_shared<Grammar>();
  Grammar& grammar = *result;

  CallRules call_rules(grammar);
  std::vector<NodeId> functions;
  functions.reserve(rules.tools.size());
  for (const Tool& tool : rules.tools) functions.push_back(call_rules.function(tool));
  const NodeId answer = rules.schema ? answer_rule(grammar, *rules.schema) : kNever;

  NodeId reply = calls(grammar, functions, rules.one_call);
  if (!rules.must_call) {
    reply = rules.schema
                ? grammar.either(answer, reply)
                : grammar.call(free_text(grammar, {"<tool_call>"}), grammar.either(kReturn, reply));
  }
  grammar.finish(rules.thinking ? after_thinking(grammar, !functions.empty(), reply) : reply);

  constexpr std::string_view kEmpty =
      "expected a schema that some value satisfies, found none that Lode can write; look for "
      "bounds that cross, and for required properties that are forbidden or recur without end";
  if (rules.schema && grammar.matches_nothing(answer)) reject("{}: {}", rules.schema->name, kEmpty);
  for (size_t i = 0; i < functions.size(); ++i) {
    if (grammar.matches_nothing(functions[i])) {
      reject("the parameters of the strict tool {}: {}", rules.tools[i].name, kEmpty);
    }
  }
  if (grammar.matches_nothing(reply)) reject("expected a tool to call, found none");
  return result;
}

}  // namespace lode::grammar
