#include "text/grammar/calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/grammar/pattern.hpp"
#include "text/grammar/values.hpp"
#include "text/tool_schema.hpp"

namespace lode::grammar {
namespace {

/// CallParser may take any of these for the end of a value.
const std::initializer_list<std::string_view> kValueEnds = {
    "</parameter>", "</function>", "</tool_call>", "<parameter=", "<tool_call>"};

constexpr uint32_t kLongestName = 200;

struct TextOptions {
  CharacterSet not_first{};  // of ASCII
  bool utf8 = true;
};

/// Has a node for each start of a tag that the text may end with, and a tally for each character.
NodeId text_without(Grammar& grammar, std::initializer_list<std::string_view> tags,
                    const TextOptions& options) {
  std::map<std::string_view, NodeId> starts;
  for (const std::string_view tag : tags) {
    for (size_t size = 0; size < tag.size(); ++size) {
      shared_rule(starts, tag.substr(0, size), [&] { return grammar.declare(); });
    }
  }
  const NodeId clear = starts[""];
  const NodeId beyond_ascii = options.utf8
                                  ? bare_character(grammar, {0x80, CharacterSet::kLast}, clear)
                                  : grammar.byte({0x80, 0xFF}, clear);
  const auto after = [&](std::string_view start, const CharacterSet& barred) {
    NodeId any = grammar.either(beyond_ascii, grammar.literal("<", starts["<"]));
    std::u32string special = U"<";
    for (const std::string_view tag : tags) {
      if (!tag.starts_with(start) || special.contains(tag[start.size()])) continue;
      special += tag[start.size()];
      if (const auto longer = starts.find(tag.substr(0, start.size() + 1));
          longer != starts.end()) {
        any = grammar.either(any, grammar.literal(tag.substr(start.size(), 1), longer->second));
      }
    }
    const CharacterSet others = CharacterSet(0, 0x7F) - CharacterSet::of(special) - barred;
    any = grammar.either(any, bare_character(grammar, others, clear));
    return grammar.either(kReturn, grammar.tally(any));
  };
  for (const auto& [start, node] : starts) grammar.define(node, after(start, {}));
  return after("", options.not_first);
}

bool reads_as_string(const ToolSchema& reader, std::string_view name, std::string_view text) {
  return reader.to_json(name, text).starts_with('"');
}

/// Strings are written bare. Where a parameter may also be a number, an array or an object, a
/// string that began like one could be taken for one that the schema forbids.
CharacterSet misleading_starts(const ToolSchema& reader, std::string_view name) {
  std::u32string starts;
  if (!reads_as_string(reader, name, "0")) starts += U"-0123456789";
  if (!reads_as_string(reader, name, "[]")) starts += U'[';
  if (!reads_as_string(reader, name, "{}")) starts += U'{';
  return CharacterSet::of(starts.empty() ? starts : starts + U" \t\r\n");
}

}  // namespace

NodeId free_text(Grammar& grammar, std::initializer_list<std::string_view> tags) {
  return text_without(grammar, tags, {.utf8 = false});
}

NodeId CallRules::function(const Tool& tool) {
  return grammar_.literal(tool.name + ">\n",
                          tool.strict ? strict_parameters(tool) : any_parameters());
}

NodeId CallRules::any_parameters() {
  if (any_parameters_ != kNever) return any_parameters_;
  any_parameters_ = grammar_.declare();
  const CharacterSet in_name = CharacterSet(' ', '~') - CharacterSet::of(U"<>");
  const NodeId named =
      grammar_.repeat(bare_character(grammar_, in_name, kReturn), {1, kLongestName},
                      parameter_value(text({}, {}), any_parameters_));
  grammar_.define(any_parameters_,
                  grammar_.either(kReturn, grammar_.literal("<parameter=", named)));
  return any_parameters_;
}

NodeId CallRules::strict_parameters(const Tool& tool) {
  const Json definition = parse_json(tool.definition, "a tool's definition");
  const auto parameters = definition.at("function").find("parameters");
  if (parameters == definition.at("function").end()) return kReturn;
  Schema schema(*parameters, fmt::format("the parameters of the strict tool {}", tool.name),
                steps_);
  ValueRules values(grammar_, schema);
  const ToolSchema reader(tool);

  const auto value = [&](const Property& property) {
    NodeId any = kNever;
    for (Form& form : schema.forms(property.terms)) {
      any = grammar_.either(any, string(form, property.name, reader, schema));
      form.types &= ~Form::kString;
      if (form.values) std::erase_if(*form.values, [](const Json* v) { return v->is_string(); });
      any = grammar_.either(any, values.rule(form));
    }
    return any;
  };
  NodeId any = kNever;
  for (const Form& form : schema.forms(schema.root())) {
    if ((form.types & Form::kObject) == 0) continue;
    if (form.values) schema.refuse("expected properties at the top, found enum or const");
    NodeId rest = kReturn;
    for (size_t i = form.properties.size(); i-- > 0;) {
      const Property& property = form.properties[i];
      const std::string_view name = property.name;
      if (name.empty() || name.size() > kLongestName || name.find_first_of("<>\n") != name.npos) {
        schema.refuse(fmt::format(
            "expected names of 1 to {} bytes without <, > or a newline, found \"{:.80}\"",
            kLongestName, name));
      }
      const NodeId given = grammar_.literal(fmt::format("<parameter={}", name),
                                            parameter_value(value(property), rest));
      rest = property.required ? given : grammar_.either(given, rest);
    }
    any = grammar_.either(any, rest);
  }
  return any;
}

/// The rule for the strings of `form`, as the parameter `name`.
NodeId CallRules::string(const Form& form, std::string_view name, const ToolSchema& reader,
                         const Schema& schema) {
  if ((form.types & Form::kString) == 0) return kNever;
  if (form.values) {
    NodeId any = kNever;
    for (const Json* value : *form.values) {
      const auto* text = value->get_ptr<const std::string*>();
      const auto holds = [&](std::string_view tag) { return text->contains(tag); };
      if (text && reads_as_string(reader, name, *text) && std::ranges::none_of(kValueEnds, holds)) {
        any = grammar_.either(any, grammar_.literal(*text, kReturn));
      }
    }
    return any;
  }
  const CharacterSet not_first = misleading_starts(reader, name);
  if (!form.pattern) return text(form.length, not_first);
  if (not_first != CharacterSet()) {
    schema.refuse(fmt::format(
        "Lode cannot enforce the pattern or format of {}, which may also be a number, an array or "
        "an object; give it one type",
        name));
  }
  const auto rule_of = [&](const CharacterSet& set) {
    return shared_rule(characters_, set, [&] {
      return bare_character(grammar_, set - CharacterSet::of(U"<"), kReturn);
    });
  };
  return match_pattern(grammar_, parse_pattern(*form.pattern), rule_of, kReturn);
}

NodeId CallRules::text(Count length, const CharacterSet& not_first) {
  return grammar_.counted(length, shared_rule(texts_, not_first, [&] {
                            return text_without(grammar_, kValueEnds, {not_first});
                          }));
}

/// What follows a parameter's name.
NodeId CallRules::parameter_value(NodeId rule, NodeId next) {
  return grammar_.literal(">\n", grammar_.call(rule, grammar_.literal("\n</parameter>\n", next)));
}

}  // namespace lode::grammar
