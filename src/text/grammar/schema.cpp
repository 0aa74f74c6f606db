#include "text/grammar/schema.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "text/grammar/keywords.hpp"
#include "text/grammar/pattern.hpp"

namespace lode::grammar {
namespace {

/// Null if there is none.
const Json* member(const Json& schema, const char* keyword) {
  const auto found = schema.find(keyword);
  return found == schema.end() ? nullptr : &*found;
}

/// The elements or members under `keyword`, or else none.
const Json& list(const Json& schema, const char* keyword) {
  static const Json none;
  const Json* found = member(schema, keyword);
  return found ? *found : none;
}

const std::string& text(const Json& value) { return value.get_ref<const std::string&>(); }

uint8_t allowed_types(const Json& schema) {
  if (schema.is_boolean()) return schema.get<bool>() ? Form::kAny : 0;
  if (!schema.contains("type")) return Form::kAny;
  uint8_t types = list(schema, "nullable") == true ? Form::kNull : 0;
  for (const Json& name : list(schema, "type")) types |= named_types(name);
  return types;
}

void narrow(Count& count, const Json* least, const Json* most) {
  const auto read = [](const Json& bound) {
    return static_cast<uint32_t>(std::min<double>(bound.get<double>(), Count::kUnbounded));
  };
  if (least) count.least = std::max(count.least, read(*least));
  if (most) count.most = std::min(count.most, read(*most));
}

void narrow(Interval& interval, const Json& schema) {
  const auto bound = [&](const char* keyword, long double& end, bool& without_end, int inward) {
    const Json* value = member(schema, keyword);
    if (!value) return;
    const auto number = value->get<long double>();
    const bool without = std::string_view(keyword).starts_with("exclusive");
    if (number == end) without_end |= without;
    if (inward * number > inward * end) std::tie(end, without_end) = std::pair(number, without);
  };
  bound("minimum", interval.low, interval.without_low, 1);
  bound("exclusiveMinimum", interval.low, interval.without_low, 1);
  bound("maximum", interval.high, interval.without_high, -1);
  bound("exclusiveMaximum", interval.high, interval.without_high, -1);
}

bool includes(const std::vector<const Json*>& values, const Json& value) {
  return std::ranges::any_of(values, [&](const Json* other) { return *other == value; });
}

}  // namespace

Schema::Schema(const Json& root, std::string name, size_t& steps)
    : root_(root), name_(std::move(name)), steps_(steps) {
  check(root, "#", 0);
  for (const Json* schema : with_one_of_) check_exclusive(*schema);
}

void Schema::refuse(std::string_view problem) const { reject("{}: {}", name_, problem); }

void Schema::refuse(const Json& schema, std::string_view keyword, std::string_view problem) const {
  refuse(fmt::format("\"{:.80}\" at {}: {}", keyword, places_.at(&schema), problem));
}

void Schema::spend(size_t steps) {
  steps_ += steps;
  if (steps_ <= kMaxSchemaSteps) return;
  refuse(
      fmt::format("expected alternatives that multiply out in {} steps, found more; use fewer "
                  "of allOf, anyOf and oneOf together",
                  kMaxSchemaSteps));
}

void Schema::check(const Json& schema, const std::string& place, int depth) {
  if (!schema.is_object() && !schema.is_boolean()) {
    refuse(fmt::format("expected a schema at {}, found {:.80}", place, dump_json(schema)));
  }
  if (depth > kMaxSchemaDepth) {
    refuse(fmt::format("expected schemas at most {} deep, found more at {}; move some to $defs",
                       kMaxSchemaDepth, place));
  }
  if (places_.size() == kMaxSubschemas) {
    refuse(fmt::format("expected at most {} subschemas, found more; share some through $defs",
                       kMaxSubschemas));
  }
  places_[&schema] = place;
  if (schema.is_boolean()) return;
  for (const auto& entry : schema.items()) check_keyword(schema, entry.key(), entry.value(), depth);
}

void Schema::check_keyword(const Json& schema, const std::string& keyword, const Json& value,
                           int depth) {
  const std::optional<Keyword> known = find_keyword(keyword);
  if (!known) refuse(schema, keyword, "Lode cannot enforce this keyword; leave it out");
  if (!known->fits(value)) {
    refuse(schema, keyword,
           fmt::format("expected {}, found {:.80}", known->expected, dump_json(value)));
  }
  if (keyword == "oneOf") with_one_of_.push_back(&schema);
  if (keyword == "pattern") {
    spend(std::min(text(value).size(), kMaxPatternBytes));
    try {
      parse_pattern(text(value));
    } catch (const InputError& error) {
      refuse(schema, keyword, error.what());
    }
  }

  if (known->holds == Keyword::Holds::kData) return;
  const std::string place = places_[&schema] + '/' + keyword;
  if (known->holds == Keyword::Holds::kSchemas && !value.is_array()) {
    return check(value, place, depth + 1);
  }
  for (const auto& entry : value.items()) {
    check(entry.value(), fmt::format("{}/{:.80}", place, entry.key()), depth + 1);
  }
}

/// A `oneOf` is written like an `anyOf`, which is right only if no value fits two of its branches.
void Schema::check_exclusive(const Json& schema) {
  std::vector<Form> earlier;
  for (const Json& branch : list(schema, "oneOf")) {
    std::vector<Form> own;
    for (const Terms& terms : combine({{&schema}}, alternatives(branch, 0))) {
      own.push_back(merge(terms));
    }
    if (!exclude(own, earlier, true)) {
      refuse(schema, "oneOf",
             "expected branches that differ in their type, their constants or those of a required "
             "property, found some that may overlap; use anyOf");
    }
    std::ranges::move(own, std::back_inserter(earlier));
  }
}

/// True only if no value has one of `some` forms and one of the `others`.
bool Schema::exclude(const std::vector<Form>& some, const std::vector<Form>& others,
                     bool by_property) {
  const auto apart = [&](const Form& one, const Form& other) {
    spend(1);
    const int common = one.types & other.types;
    if (one.values && other.values) {
      spend(one.values->size() * other.values->size());
      return std::ranges::none_of(
          *one.values, [&](const Json* value) { return includes(*other.values, *value); });
    }
    if (common != Form::kObject || !by_property) return common == 0;
    const auto tells_apart = [&](const Form& has, const Form& lacks) {
      return std::ranges::any_of(has.properties, [&](const Property& property) {
        spend(lacks.properties.size());
        const auto same = std::ranges::find(lacks.properties, property.name, &Property::name);
        const Terms& terms = same == lacks.properties.end() ? lacks.other_properties : same->terms;
        return property.required && exclude(forms(property.terms), forms(terms), false);
      });
    };
    return tells_apart(one, other) || tells_apart(other, one);
  };
  return std::ranges::all_of(some, [&](const Form& one) {
    return std::ranges::all_of(others, [&](const Form& other) { return apart(one, other); });
  });
}

const Json& Schema::target(const Json& schema) const {
  const std::string& reference = text(schema.at("$ref"));
  const Json* found = nullptr;
  try {
    if (reference.starts_with('#')) found = &root_.at(Json::json_pointer(reference.substr(1)));
  } catch (const Json::exception&) {
    found = nullptr;
  }
  if (places_.contains(found)) return *found;
  refuse(
      schema, "$ref",
      fmt::format("expected a part of this schema, such as #/$defs/Name, found {:.80}", reference));
}

/// Each is `schema` with one choice of all that it refers to or combines.
std::vector<Terms> Schema::alternatives(const Json& schema, int depth) {
  if (depth > kMaxSchemaDepth) {
    refuse(
        fmt::format("expected at most {} references and combinations in a row, found more or a "
                    "circle at {}; recur only inside an object or an array",
                    kMaxSchemaDepth, places_.at(&schema)));
  }
  spend(schema.contains("$ref") ? 1 + places_.size() / 128 : 1);  // Names are found by search
  std::vector<Terms> all{{&schema}};
  if (schema.contains("$ref")) all = combine(all, alternatives(target(schema), depth + 1));
  for (const Json& part : list(schema, "allOf")) all = combine(all, alternatives(part, depth + 1));
  for (const char* keyword : {"anyOf", "oneOf"}) {
    if (!schema.contains(keyword)) continue;
    std::vector<Terms> any;
    for (const Json& branch : list(schema, keyword)) {
      std::ranges::move(alternatives(branch, depth + 1), std::back_inserter(any));
    }
    all = combine(all, any);
  }
  return all;
}

std::vector<Terms> Schema::combine(const std::vector<Terms>& some,
                                   const std::vector<Terms>& others) {
  std::vector<Terms> pairs;
  for (const Terms& one : some) {
    for (const Terms& other : others) {
      spend(1 + one.size() * (1 + other.size() / 16) + other.size());
      Terms& both = pairs.emplace_back(one);
      std::ranges::copy_if(other, std::back_inserter(both),
                           [&](const Json* term) { return !std::ranges::contains(one, term); });
    }
  }
  return pairs;
}

std::vector<Form> Schema::forms(const Terms& terms) {
  std::vector<Terms> choices(1);
  for (const Json* term : terms) choices = combine(choices, alternatives(*term, 0));
  std::vector<Form> forms;
  for (const Terms& choice : choices) {
    if (Form form = merge(choice); form.types != 0) forms.push_back(std::move(form));
  }
  return forms;
}

/// Looks at the terms' own keywords only.
Form Schema::merge(const Terms& terms) {
  Form form;
  for (const Json* term : terms) {
    spend(term->size());
    form.types &= allowed_types(*term);
    narrow(form.interval, *term);
  }
  merge_values(terms, form);
  if ((form.types & Form::kString) != 0) merge_strings(terms, form);
  if ((form.types & Form::kArray) != 0) merge_items(terms, form);
  if ((form.types & Form::kObject) != 0) merge_properties(terms, form);
  return form;
}

void Schema::merge_values(const Terms& terms, Form& form) {
  const auto keep = [&](std::vector<const Json*> values) {
    spend(values.size() * (form.values ? form.values->size() : 1));
    std::erase_if(values, [&](const Json* value) {
      return (type_of(*value) & form.types) == 0 ||
             (form.values && !includes(*form.values, *value));
    });
    form.types = 0;
    for (const Json* value : values) form.types |= type_of(*value);
    form.values = std::move(values);
  };
  for (const Json* term : terms) {
    if (const Json* value = member(*term, "const")) keep({value});
    if (!term->contains("enum")) continue;
    std::vector<const Json*> values;
    for (const Json& value : list(*term, "enum")) values.push_back(&value);
    keep(std::move(values));
  }
  if (!form.values) return;
  for (const Json* term : terms) {
    if (term->is_boolean()) continue;
    for (const auto& entry : term->items()) {
      if ((find_keyword(entry.key())->restricts & form.types) == 0) continue;
      refuse(*term, entry.key(), "Lode cannot enforce this beside enum or const; leave it out");
    }
  }
}

void Schema::merge_strings(const Terms& terms, Form& form) {
  for (const Json* term : terms) {
    narrow(form.length, member(*term, "minLength"), member(*term, "maxLength"));
  }
  for (const Json* term : terms) {
    // Generators that write both keywords spell out the format in the pattern.
    const char* keyword = term->contains("pattern") ? "pattern" : "format";
    const Json* value = member(*term, keyword);
    if (!value) continue;
    const bool is_format = std::string_view(keyword) == "format";
    const auto pattern = is_format ? format_expression(text(*value)) : text(*value);
    if (!pattern) {
      refuse(*term, keyword,
             fmt::format("expected date, time, date-time, uuid, ipv4, email or uri, found {:.80}; "
                         "use a pattern",
                         text(*value)));
    }
    if (form.pattern && form.pattern != pattern) {
      refuse(*term, keyword, "Lode cannot enforce this beside another pattern; say it all in one");
    }
    spend(pattern->size());
    if (const Count own = lengths_of(parse_pattern(*pattern));
        own.least < form.length.least || own.most > form.length.most) {
      refuse(*term, keyword,
             "Lode cannot enforce this beside a length that it may break; count in the pattern");
    }
    form.pattern = pattern;
  }
}

void Schema::merge_items(const Terms& terms, Form& form) {
  for (const Json* term : terms) {
    narrow(form.items, member(*term, "minItems"), member(*term, "maxItems"));
    const bool older_draft = list(*term, "items").is_array();
    const Json& first = list(*term, older_draft ? "items" : "prefixItems");
    const Json* later = member(*term, older_draft ? "additionalItems" : "items");
    form.first_items.resize(std::max(form.first_items.size(), first.size()), form.later_items);
    spend(form.first_items.size() * (1 + form.later_items.size()));
    for (size_t i = 0; i < form.first_items.size(); ++i) {
      if (const Json* item = i < first.size() ? &first[i] : later) {
        form.first_items[i].push_back(item);
      }
    }
    if (later) form.later_items.push_back(later);
  }
}

void Schema::merge_properties(const Terms& terms, Form& form) {
  std::map<std::string_view, size_t> positions;
  const auto property = [&](std::string_view name) -> Property& {
    spend(1 + form.other_properties.size());
    const auto [entry, is_new] = positions.try_emplace(name, form.properties.size());
    if (is_new) form.properties.push_back({name, form.other_properties});
    return form.properties[entry->second];
  };
  bool lists_properties = false;
  for (const Json* term : terms) {
    std::set<std::string_view> declared;
    for (const auto& entry : list(*term, "properties").items()) {
      property(entry.key()).terms.push_back(&entry.value());
      declared.insert(entry.key());
    }
    lists_properties |= term->contains("properties");
    const Json* others = member(*term, "additionalProperties");
    if (!others) continue;
    spend(form.properties.size());
    for (Property& known : form.properties) {
      if (!declared.contains(known.name)) known.terms.push_back(others);
    }
    form.other_properties.push_back(others);
  }
  for (const Json* term : terms) {
    for (const Json& name : list(*term, "required")) property(text(name)).required = true;
  }
  const auto forbids = [](const Json* others) { return *others == false; };
  form.invites_others = (!lists_properties || !form.other_properties.empty()) &&
                        std::ranges::none_of(form.other_properties, forbids);
}

}  // namespace lode::grammar
