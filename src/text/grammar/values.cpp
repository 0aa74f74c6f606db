#include "text/grammar/values.hpp"

#include <algorithm>

#include "text/grammar/pattern.hpp"
#include "text/utf8.hpp"

namespace lode::grammar {
namespace {

NodeId space_rule(Grammar& grammar) {
  const NodeId indent = grammar.declare();
  const NodeId blank = bare_character(grammar, CharacterSet::of(U" \t"), indent);
  grammar.define(indent, grammar.either(kReturn, grammar.tally(blank)));
  const NodeId new_line = grammar.literal("\n", grammar.counted({0, kMaxIndent}, indent));
  return grammar.either(kReturn, grammar.either(grammar.literal(" ", kReturn), new_line));
}

NodeId text_rule(Grammar& grammar) {
  const NodeId loop = grammar.declare();
  const NodeId character = quoted_character(grammar, CharacterSet::all(), loop);
  grammar.define(loop, grammar.either(kReturn, grammar.tally(character)));
  return loop;
}

}  // namespace

ValueRules::ValueRules(Grammar& grammar, Schema& schema)
    : grammar_(grammar), schema_(schema), space_(space_rule(grammar)), text_(text_rule(grammar)) {}

NodeId ValueRules::rule(const Terms& terms) {
  const NodeId rule = promise(terms);
  keep_promises();
  return rule;
}

NodeId ValueRules::rule(const Form& form) {
  const NodeId rule = value(form);
  keep_promises();
  return rule;
}

NodeId ValueRules::promise(Terms terms) {
  // Without repeats there are only so many sets of terms, however the schema recurs.
  Terms key = terms;
  std::ranges::sort(key);
  key.erase(std::unique(key.begin(), key.end()), key.end());
  return shared_rule(rules_, key, [&] {
    return promised_.emplace_back(std::move(terms), grammar_.declare()).second;
  });
}

void ValueRules::keep_promises() {
  while (!promised_.empty()) {
    const auto [terms, rule] = std::move(promised_.back());
    promised_.pop_back();
    NodeId any = kNever;
    for (const Form& form : schema_.forms(terms)) any = grammar_.either(any, value(form));
    grammar_.define(rule, any);
  }
}

NodeId ValueRules::value(const Form& form) {
  NodeId any = kNever;
  const auto add = [&](NodeId more) { any = grammar_.either(any, more); };
  const auto has = [&](Form::Type type) { return (form.types & type) != 0; };
  if (form.values) {
    for (const Json* value : *form.values) add(grammar_.literal(dump_json(*value), kReturn));
    return any;
  }
  if (has(Form::kNull)) add(grammar_.literal("null", kReturn));
  if (has(Form::kBoolean)) {
    for (const char* word : {"true", "false"}) add(grammar_.literal(word, kReturn));
  }
  if (has(Form::kInteger)) add(number(form.interval, !has(Form::kFraction)));
  if (has(Form::kString)) add(string(form));
  if (has(Form::kArray)) add(array(form));
  if (has(Form::kObject)) add(object(form));
  return any;
}

NodeId ValueRules::number(const Interval& interval, bool integers) {
  return shared_rule(numbers_, {interval, integers},
                     [&] { return number_rule(grammar_, interval, integers); });
}

NodeId ValueRules::string(const Form& form) {
  const NodeId end = grammar_.literal("\"", kReturn);
  const auto rule_of = [&](const CharacterSet& set) { return character(set); };
  return grammar_.literal(
      "\"", form.pattern ? match_pattern(grammar_, parse_pattern(*form.pattern), rule_of, end)
                         : grammar_.call(grammar_.counted(form.length, text_), end));
}

NodeId ValueRules::array(const Form& form) {
  const Count count = form.items;
  if (count.least > count.most) return kNever;
  const NodeId end = grammar_.literal("]", kReturn);
  const NodeId spaced_end = grammar_.call(space_, end);

  // The first item has no comma, so it is spelled out even if it is like the later ones.
  const uint32_t spelled =
      std::min<size_t>(std::max<size_t>(form.first_items.size(), 1), count.most);
  const NodeId later = promise(form.later_items);
  NodeId rest =
      grammar_.repeat(spaced(",", grammar_.call(later, kReturn)), count.after(spelled), spaced_end);
  if (spelled == 0) rest = end;
  for (uint32_t i = spelled; i-- > 0;) {
    rest = grammar_.call(form.first_items.empty() ? later : promise(form.first_items[i]), rest);
    if (i > 0) rest = spaced(",", rest);
    if (i >= count.least) rest = grammar_.either(rest, i > 0 ? spaced_end : end);
  }
  return spaced("[", rest);
}

NodeId ValueRules::object(const Form& form) {
  const auto member_value = [&](const Terms& terms, NodeId next) {
    return spaced("\":", grammar_.call(promise(terms), next));
  };
  // Going backwards: the members that may come next, and the end if it may.
  NodeId members = kNever;
  NodeId end = grammar_.literal("}", kReturn);
  const auto after_member = [&] {
    return grammar_.either(spaced(",", members), grammar_.call(space_, end));
  };
  if (form.invites_others) {
    members = grammar_.declare();
    const NodeId value = member_value(form.other_properties, after_member());
    grammar_.define(members,
                    grammar_.literal("\"", grammar_.call(other_name(form.properties), value)));
  }
  for (size_t i = form.properties.size(); i-- > 0;) {
    const auto& [name, terms, required] = form.properties[i];
    const NodeId own =
        grammar_.literal('"' + escape_json(name), member_value(terms, after_member()));
    members = required ? own : grammar_.either(own, members);
    if (required) end = kNever;
  }
  return spaced("{", grammar_.either(members, end));
}

/// The rule for any name but those of `properties`: it leaves their trie, or ends between names.
NodeId ValueRules::other_name(const std::vector<Property>& properties) {
  if (properties.empty()) return text_;
  struct Prefix {
    NodeId node;
    std::map<char32_t, size_t> longer{};
    bool is_name = false;
  };
  std::vector<Prefix> trie{{grammar_.declare()}};
  for (const Property& property : properties) {
    size_t at = 0;
    for (std::string_view rest = property.name; !rest.empty();) {
      const Character next = first_character(rest);
      rest.remove_prefix(next.size);
      at = trie[at].longer.try_emplace(next.code, trie.size()).first->second;
      if (at == trie.size()) trie.push_back({grammar_.declare()});
    }
    trie[at].is_name = true;
  }
  const NodeId free = grammar_.call(text_, kReturn);
  for (const auto& [node, longer, is_name] : trie) {
    NodeId any = is_name ? kNever : kReturn;
    std::u32string known;
    for (const auto& [code, at] : longer) {
      any = grammar_.either(any, grammar_.call(character({code, code}), trie[at].node));
      known += code;
    }
    const NodeId leave = grammar_.call(character(~CharacterSet::of(known)), free);
    grammar_.define(node, grammar_.either(any, leave));
  }
  return trie[0].node;
}

NodeId ValueRules::character(const CharacterSet& set) {
  return shared_rule(characters_, set, [&] { return quoted_character(grammar_, set, kReturn); });
}

NodeId ValueRules::spaced(std::string_view sign, NodeId next) {
  return grammar_.literal(sign, grammar_.call(space_, next));
}

}  // namespace lode::grammar
