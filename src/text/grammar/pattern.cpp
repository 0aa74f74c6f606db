#include "text/grammar/pattern.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <string>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace lode::grammar {
namespace {

using Kind = Pattern::Kind;

constexpr int kMaxGroupDepth = 32;

Pattern one_of(CharacterSet characters) { return {Kind::kCharacter, std::move(characters)}; }

Pattern repeated(Pattern pattern, Count count) {
  return {Kind::kRepeat, {}, {std::move(pattern)}, count};
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Pattern whole() {
    Pattern pattern = choice(0);
    if (!text_.empty()) refuse("a ( before each )");
    return pattern;
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    reject("expected {}, found {}", expected,
           text_.empty() ? "the end" : fmt::format("\"{:.20}\"", text_));
  }

  bool sees(std::string_view any) const { return !text_.empty() && any.contains(text_[0]); }

  bool take(std::string_view literal) {
    if (!text_.starts_with(literal)) return false;
    text_.remove_prefix(literal.size());
    return true;
  }

  void expect(std::string_view literal) {
    if (!take(literal)) refuse(literal);
  }

  Pattern choice(int depth) {
    if (depth > kMaxGroupDepth) refuse(fmt::format("groups at most {} deep", kMaxGroupDepth));
    Pattern pattern{Kind::kChoice};
    do {
      pattern.parts.push_back(sequence(depth));
    } while (take("|"));
    return pattern;
  }

  Pattern sequence(int depth) {
    Pattern pattern;
    const auto anchor = [&](std::string_view sign) {
      if (depth == 0 && !take(sign)) {
        pattern.parts.push_back(repeated(one_of(CharacterSet::all()), {}));
      }
    };
    anchor("^");
    while (!text_.empty() && !sees("|)$")) pattern.parts.push_back(quantified(atom(depth)));
    if (depth > 0 && sees("$")) refuse("anchors only outside of groups");
    anchor("$");
    if (!text_.empty() && !sees("|)")) refuse("nothing after $");
    return pattern;
  }

  Pattern atom(int depth) {
    if (take("(?:") || (!text_.starts_with("(?") && take("("))) {
      Pattern group = choice(depth + 1);
      expect(")");
      return group;
    }
    if (sees("(")) refuse("a group without lookaround, flags or a name");
    if (sees("^*+?{")) refuse("a character or a group");
    if (take(".")) return one_of(~CharacterSet::of(U"\n\r\u2028\u2029"));
    return one_of(take("[") ? bracket() : member());
  }

  Pattern quantified(Pattern pattern) {
    Count count;
    if (take("+")) {
      count.least = 1;
    } else if (take("?")) {
      count.most = 1;
    } else if (take("{")) {
      count.least = count.most = number(10, text_.size());
      if (take(",")) count.most = sees("}") ? Count::kUnbounded : number(10, text_.size());
      expect("}");
    } else if (!take("*")) {
      return pattern;
    }
    take("?");  // A lazy repeat matches the same strings
    return repeated(std::move(pattern), count);
  }

  uint32_t number(int base, size_t most_digits) {
    const std::string_view digits = text_.substr(0, most_digits);
    uint32_t value = 0;
    const auto [end, error] =
        std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (error != std::errc()) refuse("a number");
    text_.remove_prefix(end - digits.data());
    return value;
  }

  CharacterSet bracket() {
    const bool negated = take("^");
    CharacterSet set;
    while (!take("]")) {
      if (const std::optional<CharacterSet> named = named_class()) {
        set = set | *named;
        continue;
      }
      const char32_t first = character();
      const char32_t last = !text_.starts_with("-]") && take("-") ? character() : first;
      if (last < first) refuse("a range that ascends before this");
      set = set | CharacterSet(first, last);
    }
    return negated ? ~set : set;
  }

  CharacterSet member() {
    if (std::optional<CharacterSet> named = named_class()) return *std::move(named);
    const char32_t only = character();
    return {only, only};
  }

  std::optional<CharacterSet> named_class() {
    static const CharacterSet digit('0', '9');
    static const CharacterSet word =
        digit | CharacterSet('a', 'z') | CharacterSet('A', 'Z') | CharacterSet::of(U"_");
    static const CharacterSet space =
        CharacterSet('\t', '\r') | CharacterSet(0x2000, 0x200A) |
        CharacterSet::of(U" \u00A0\u1680\u2028\u2029\u202F\u205F\u3000\uFEFF");
    if (take("\\d")) return digit;
    if (take("\\D")) return ~digit;
    if (take("\\w")) return word;
    if (take("\\W")) return ~word;
    if (take("\\s")) return space;
    if (take("\\S")) return ~space;
    return std::nullopt;
  }

  char32_t character() {
    if (take("\\")) {
      if (take("x")) return number(16, 2);
      if (take("u")) return number(16, 4);
      if (sees("tnvfr")) return '\t' + std::string_view("tnvfr").find(plain_character());
      if (!text_.empty() && std::isalnum(static_cast<uint8_t>(text_[0])) != 0) {
        refuse("an escape that stands for characters");
      }
    }
    return plain_character();
  }

  char32_t plain_character() {
    if (text_.empty()) refuse("a character");
    const Character character = first_character(text_);
    text_.remove_prefix(character.size);
    return character.code;
  }

  std::string_view text_;
};

}  // namespace

Pattern parse_pattern(std::string_view expression) {
  if (expression.size() > kMaxPatternBytes) {
    reject("expected at most {} bytes, found {}", kMaxPatternBytes, expression.size());
  }
  return Parser(expression).whole();
}

Count lengths_of(const Pattern& pattern) {
  const auto capped = [](uint64_t least, uint64_t most) {
    return Count{static_cast<uint32_t>(std::min<uint64_t>(least, Count::kUnbounded)),
                 static_cast<uint32_t>(std::min<uint64_t>(most, Count::kUnbounded))};
  };
  if (pattern.kind == Kind::kCharacter) return {1, 1};
  Count all = pattern.kind == Kind::kChoice ? Count{Count::kUnbounded, 0} : Count{0, 0};
  for (const Pattern& part : pattern.parts) {
    const auto [least, most] = lengths_of(part);
    if (pattern.kind == Kind::kChoice) {
      all = {std::min(all.least, least), std::max(all.most, most)};
    } else if (pattern.kind == Kind::kSequence) {
      all = capped(uint64_t{all.least} + least, uint64_t{all.most} + most);
    } else {
      all = capped(uint64_t{pattern.count.least} * least, uint64_t{pattern.count.most} * most);
    }
  }
  return all;
}

std::optional<std::string_view> format_expression(std::string_view format) {
  static const auto expressions = [] {
    const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
    const std::string date =
        R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
        R"((0[13578]|1[02])-31)|([1-9]\d)" +
        fourth + "|([2468][048]|[13579][26])00)-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
    const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string host = R"(([a-z\d]([a-z\d-]{0,61}[a-z\d])?\.){1,5}[a-z]{2,24})";
    // pydantic gives a URL a maxLength of 2083, which these stay below.
    const std::string in_uri = R"([\w.~!$&'()*+,;=:@/?-])";
    const std::string path =
        fmt::format(R"([/?]{0}{{0,400}}(%[\dA-F]{{2}}{0}{{0,30}}){{0,30}})", in_uri);
    std::map<std::string, std::string, std::less<>> all = {
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"uuid", R"([\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})"},
        {"ipv4", octet + R"((\.)" + octet + "){3}"},
        {"email", R"([\w+-]+(\.[\w+-]+)*@)" + host},
        {"uri",
         fmt::format(R"([a-z]{{1,16}}://(localhost|{})(:[1-9]\d{{0,3}})?({})?(#{}{{0,200}})?)",
                     host, path, in_uri)},
    };
    for (auto& [name, expression] : all) expression = fmt::format("^{}$", expression);
    return all;
  }();
  const auto found = expressions.find(format);
  return found == expressions.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

NodeId match_pattern(Grammar& grammar, const Pattern& pattern,
                     const std::function<NodeId(const CharacterSet&)>& rule_of, NodeId next) {
  const auto match = [&](const Pattern& part, NodeId then) {
    return match_pattern(grammar, part, rule_of, then);
  };
  const auto& [kind, characters, parts, count] = pattern;
  if (kind == Kind::kCharacter) return grammar.call(rule_of(characters), next);
  if (kind == Kind::kSequence) {
    for (size_t i = parts.size(); i > 0; --i) next = match(parts[i - 1], next);
    return next;
  }
  if (kind == Kind::kChoice) {
    NodeId any = kNever;
    for (const Pattern& part : parts) any = grammar.either(any, match(part, next));
    return any;
  }
  if (parts[0].kind == Kind::kCharacter) {
    return grammar.repeat(rule_of(parts[0].characters), count, next);
  }

  // A group may match the empty text, so it is called once for each repeat and not counted.
  if (count.least > count.most) return kNever;
  const NodeId group = match(parts[0], kReturn);
  NodeId start = next;
  if (count.most == Count::kUnbounded) {
    start = grammar.declare();
    grammar.define(start, grammar.either(next, grammar.call(group, start)));
  } else {
    for (uint32_t i = count.least; i < count.most; ++i) {
      start = grammar.either(next, grammar.call(group, start));
    }
  }
  for (uint32_t i = 0; i < count.least; ++i) start = grammar.call(group, start);
  return start;
}

}  // namespace lode::grammar
