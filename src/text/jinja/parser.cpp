// A recursive descent over Jinja's grammar.
#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.hpp"
#include "text/jinja/lexer.hpp"
#include "text/jinja/syntax.hpp"

namespace lode::jinja {
namespace {

using Kind = Node::Kind;
using Operators = std::vector<std::pair<std::string_view, Operator>>;

const Operators kComparisons = {{"==", Operator::kEqual},  {"!=", Operator::kNotEqual},
                                {"<", Operator::kLess},    {"<=", Operator::kLessOrEqual},
                                {">", Operator::kGreater}, {">=", Operator::kGreaterOrEqual},
                                {"in", Operator::kIn}};

/// From the loosest to the tightest.
const std::vector<Operators> kArithmetic = {{{"+", Operator::kAdd}, {"-", Operator::kSubtract}},
                                            {{"~", Operator::kConcatenate}},
                                            {{"*", Operator::kMultiply},
                                             {"/", Operator::kDivide},
                                             {"//", Operator::kFloorDivide},
                                             {"%", Operator::kModulo}}};

class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(lex(source)) {}

  Node run() {
    Node root = block({});
    if (peek().kind != Lexeme::Kind::kEnd) unexpected("the end");
    return root;
  }

 private:
  // Lexemes

  const Lexeme& peek(size_t ahead = 0) const {
    return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
  }

  bool at(std::string_view word, size_t ahead = 0) const {
    const Lexeme& next = peek(ahead);
    return (next.kind == Lexeme::Kind::kName || next.kind == Lexeme::Kind::kSymbol) &&
           next.text == word;
  }

  bool at_any(std::initializer_list<std::string_view> words, size_t ahead = 0) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return at(word, ahead); });
  }

  bool accept(std::string_view word) { return at(word) && ++next_ > 0; }

  std::optional<Operator> accept_operator(const Operators& operators) {
    for (const auto& [word, op] : operators) {
      if (accept(word)) return op;
    }
    return std::nullopt;
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(word);
  }

  std::string name() {
    if (peek().kind != Lexeme::Kind::kName) unexpected("a name");
    return lexemes_[next_++].text;
  }

  [[noreturn]] void unexpected(std::string_view expected) const {
    const bool ended = peek().kind == Lexeme::Kind::kEnd;
    reject("line {}: expected {}, found {}", peek().line, expected,
           ended ? "the end" : fmt::format("'{:.40}'", peek().text));
  }

  // Nodes

  void check_depth(int depth) const {
    if (depth > kMaxTreeDepth) unexpected(fmt::format("at most {} levels", kMaxTreeDepth));
  }

  /// Counts the recursion of `parse`, which may go deep before it has made any node.
  Node descend(const auto& parse) {
    check_depth(++recursion_);
    Node node = parse();
    --recursion_;
    return node;
  }

  void add(Node& parent, Node child) const {
    parent.depth = std::max(parent.depth, child.depth + 1);
    check_depth(parent.depth);
    parent.children.push_back(std::move(child));
  }

  Node make(Kind kind, auto... children) const {
    Node node{.kind = kind, .line = lexemes_[next_ > 0 ? next_ - 1 : 0].line};
    (add(node, std::move(children)), ...);
    return node;
  }

  Node named(Kind kind, std::string name, auto... children) const {
    Node node = make(kind, std::move(children)...);
    node.name = std::move(name);
    return node;
  }

  Node constant(Value value) const {
    Node node = make(Kind::kConstant);
    node.value = std::move(value);
    return node;
  }

  Node binary(Operator op, Node left, Node right) const {
    Node node = make(Kind::kBinary, std::move(left), std::move(right));
    node.operators = {op};
    return node;
  }

  /// Calls `item` for each of the items before `close`, which have commas between them.
  void separated(std::string_view close, const auto& item) {
    while (!accept(close)) {
      item();
      if (!at(close)) expect(",");
    }
  }

  // Statements

  /// Stops after the {% of a tag that starts with one of `ends`.
  Node block(std::initializer_list<std::string_view> ends) {
    Node node = make(Kind::kBlock);
    for (;;) {
      if (peek().kind == Lexeme::Kind::kText) {
        add(node, make(Kind::kOutput, constant(Value::trusted(lexemes_[next_++].text))));
      } else if (accept("{{")) {
        add(node, make(Kind::kOutput, tuple(&Parser::expression)));
        expect("}}");
      } else if (!accept("{%") || at_any(ends)) {
        return node;
      } else {
        add(node, descend([&] { return statement(); }));
        expect("%}");
      }
    }
  }

  /// The rest of a tag and the block after it.
  Node body(std::initializer_list<std::string_view> ends) {
    expect("%}");
    return block(ends);
  }

  /// A block with variables of its own, up to and including `end`.
  Node enclosed(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    ++scopes_;
    Node node = body({end});
    --scopes_;
    in_loop_ = in_loop;
    expect(end);
    return node;
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    if (scopes_ == 0 && accept("macro")) return macro();
    if (accept("generation"))
      return make(Kind::kOutput, make(Kind::kCapture, enclosed("endgeneration")));
    if (in_loop_ && accept("break")) return make(Kind::kBreak);
    if (in_loop_ && accept("continue")) return make(Kind::kContinue);
    unexpected("if, for, set, a macro outside loops and macros, or the end of a block");
  }

  Node if_statement() {
    Node node = make(Kind::kIf);
    do {
      add(node, tuple(&Parser::disjunction));
      add(node, body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) {
      add(node, constant(true));
      add(node, body({"endif"}));
    }
    expect("endif");
    return node;
  }

  Node for_statement() {
    Node node = make(Kind::kFor, tuple(&Parser::target));
    expect("in");
    add(node, tuple(&Parser::disjunction));
    add(node, accept("if") ? expression() : constant(true));
    const bool in_loop = std::exchange(in_loop_, true);
    ++scopes_;
    add(node, body({"else", "endfor"}));
    in_loop_ = in_loop;
    add(node, accept("else") ? body({"endfor"}) : make(Kind::kBlock));
    --scopes_;
    expect("endfor");
    return node;
  }

  Node set_statement() {
    Node node = make(Kind::kSet, tuple(&Parser::target));
    add(node, accept("=") ? tuple(&Parser::expression) : make(Kind::kCapture, enclosed("endset")));
    return node;
  }

  Node macro() {
    Node node = named(Kind::kMacro, name());
    expect("(");
    separated(")", [&] {
      std::string parameter = name();
      Node fallback = accept("=") ? expression() : constant(Undefined{parameter});
      add(node, named(Kind::kNamed, std::move(parameter), std::move(fallback)));
    });
    add(node, enclosed("endmacro"));
    return node;
  }

  Node target() {
    if (accept("(")) {
      Node node = descend([&] { return tuple(&Parser::target); });
      expect(")");
      return node;
    }
    Node node = named(Kind::kVariable, name());
    return accept(".") ? named(Kind::kAttribute, name(), std::move(node)) : node;
  }

  // Expressions, from the loosest binding to the tightest

  /// One item, or a tuple of them if there is a comma.
  Node tuple(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!at(",")) return first;
    Node node = make(Kind::kTuple, std::move(first));
    while (accept(",") && !at_any({")", "}}", "%}", "in"})) add(node, (this->*item)());
    return node;
  }

  Node expression() {
    return descend([&] {
      Node node = disjunction();
      while (accept("if")) {
        Node condition = disjunction();
        Node otherwise = accept("else") ? expression() : constant({});
        node =
            make(Kind::kConditional, std::move(condition), std::move(node), std::move(otherwise));
      }
      return node;
    });
  }

  Node disjunction() {
    Node node = conjunction();
    while (accept("or")) node = make(Kind::kOr, std::move(node), conjunction());
    return node;
  }

  Node conjunction() {
    Node node = negation();
    while (accept("and")) node = make(Kind::kAnd, std::move(node), negation());
    return node;
  }

  Node negation() {
    return accept("not") ? make(Kind::kNot, descend([&] { return negation(); })) : comparison();
  }

  Node comparison() {
    Node node = make(Kind::kComparison, arithmetic(0));
    for (;;) {
      const bool negated = at("in", 1) && accept("not");
      const std::optional<Operator> op = accept_operator(kComparisons);
      if (!op) return node.children.size() == 1 ? std::move(node.children[0]) : std::move(node);
      add(node, arithmetic(0));
      node.operators.push_back(negated ? Operator::kNotIn : *op);
    }
  }

  Node arithmetic(size_t level) {
    if (level == kArithmetic.size()) return filtered(signed_operand());
    Node node = arithmetic(level + 1);
    while (const std::optional<Operator> op = accept_operator(kArithmetic[level])) {
      node = binary(*op, std::move(node), arithmetic(level + 1));
    }
    return node;
  }

  Node filtered(Node node) {
    for (;;) {
      if (accept("|")) {
        node = named(Kind::kFilter, name(), std::move(node));
        if (accept("(")) arguments(node);
      } else if (accept("is")) {
        node = test(std::move(node));
      } else {
        return node;
      }
    }
  }

  Node test(Node input) {
    const bool negated = accept("not");
    Node node = named(Kind::kTest, name(), std::move(input));
    if (accept("(")) {
      arguments(node);
    } else if (peek().kind == Lexeme::Kind::kSymbol ? at_any({"[", "{"})
                                                    : !at_any({"else", "or", "and"})) {
      add(node, postfix(primary()));
    }
    return negated ? make(Kind::kNot, std::move(node)) : std::move(node);
  }

  Node signed_operand() {
    if (!at_any({"-", "+"})) return postfix(primary());
    const Operator op = *accept_operator(kArithmetic[0]);
    return binary(op, constant(int64_t{0}), descend([&] { return signed_operand(); }));
  }

  Node postfix(Node node) {
    for (;;) {
      if (accept("(")) {
        if (node.kind == Kind::kAttribute) {
          node.kind = Kind::kMethod;
        } else {
          node = make(Kind::kCall, std::move(node));
        }
        arguments(node);
      } else if (accept("[")) {
        node = subscript(std::move(node));
      } else if (!accept(".")) {
        return node;
      } else if (peek().kind == Lexeme::Kind::kNumber) {
        node = make(Kind::kSubscript, std::move(node), primary());
      } else {
        node = named(Kind::kAttribute, name(), std::move(node));
        node.value = Value::trusted(node.name);
      }
    }
  }

  Node subscript(Node object) {
    const auto bound = [&] { return at_any({":", "]"}) ? constant(None{}) : expression(); };
    Node node = make(Kind::kSubscript, std::move(object), bound());
    if (accept(":")) {
      node.kind = Kind::kSlice;
      add(node, bound());
      add(node, accept(":") ? bound() : constant(None{}));
    }
    expect("]");
    return node;
  }

  void arguments(Node& call) {
    separated(")", [&] {
      if (!at("=", 1)) return add(call, expression());
      std::string parameter = name();
      expect("=");
      add(call, named(Kind::kNamed, std::move(parameter), expression()));
    });
  }

  Node primary() {
    if (accept("true") || accept("True")) return constant(true);
    if (accept("false") || accept("False")) return constant(false);
    if (accept("none") || accept("None")) return constant(None{});
    if (peek().kind == Lexeme::Kind::kName) return named(Kind::kVariable, name());
    if (peek().kind == Lexeme::Kind::kNumber) return number();
    if (peek().kind == Lexeme::Kind::kString) {
      std::string text;
      while (peek().kind == Lexeme::Kind::kString) text += lexemes_[next_++].text;
      return constant(Value::trusted(text));
    }
    if (accept("(")) {
      Node node = at(")") ? make(Kind::kTuple) : tuple(&Parser::expression);
      expect(")");
      return node;
    }
    Node node = make(Kind::kList);
    if (accept("[")) {
      separated("]", [&] { add(node, expression()); });
    } else if (accept("{")) {
      node.kind = Kind::kDict;
      separated("}", [&] {
        add(node, expression());
        expect(":");
        add(node, expression());
      });
    } else {
      unexpected("an expression");
    }
    return node;
  }

  Node number() {
    const std::string& digits = peek().text;
    const auto read = [&](auto value) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
        unexpected("a number that fits 64 bits");
      }
      ++next_;
      return constant(value);
    };
    return digits.find_first_of(".eE") == std::string::npos ? read(int64_t{}) : read(double{});
  }

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  int recursion_ = 0;
  int scopes_ = 0;  ///< A macro sees only the outermost variables, so it must stand among them
  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).run(); }

}  // namespace lode::jinja
