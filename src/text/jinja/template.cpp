#include "text/jinja/template.hpp"

#include <algorithm>
#include <deque>
#include <span>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/print.hpp"
#include "text/utf8.hpp"

namespace lode::jinja {
namespace {

using Kind = Node::Kind;

constexpr size_t kMaxSourceBytes = 1 << 20;

/// Of nodes being run inside one another, through any number of macros.
constexpr int kMaxRunDepth = 384;

// Work is counted in the weight of what is read or made, so it bounds both time and memory. A
// template may do a fixed amount, and an amount in proportion to its input.
constexpr size_t kStepWork = 64;
constexpr size_t kBaseWork = size_t{512} << 20;
constexpr size_t kWorkPerInputWeight = 64;

struct Scope {
  const Scope* parent = nullptr;
  Variables variables{};
};

enum class Flow : uint8_t { kOn, kBreak, kContinue };

Value loop_variable(const List& items, int64_t i) {
  const int64_t size = std::ssize(items);
  Dict loop;
  loop.set("index", i + 1);
  loop.set("index0", i);
  loop.set("revindex", size - i);
  loop.set("revindex0", size - i - 1);
  loop.set("first", i == 0);
  loop.set("last", i == size - 1);
  loop.set("length", size);
  if (i > 0) loop.set("previtem", items[i - 1]);
  if (i < size - 1) loop.set("nextitem", items[i + 1]);
  return loop;
}

/// The work of copying a value or stepping through it, without looking into its items.
size_t shallow_weight(const Value& value) {
  return value.is<List>() || value.is<Dict>() ? value.length() * kItemWeight : value.weight();
}

class Interpreter {
 public:
  explicit Interpreter(const Variables& variables) : globals_{.variables = variables} {
    for (const auto& [name, value] : variables) work_left_ += kWorkPerInputWeight * value.weight();
  }

  MarkedText render(const Node& root) {
    try {
      MarkedText out;
      execute(root, globals_, out);
      return out;
    } catch (const InputError& error) {
      reject("line {}: {}", line_, error.what());
    }
  }

 private:
  /// Lives while one node runs.
  class Step {
   public:
    Step(Interpreter& interpreter, const Node& node) : depth_(interpreter.depth_) {
      interpreter.line_ = node.line;
      interpreter.charge(kStepWork + node.name.size());
      if (++depth_ > kMaxRunDepth) reject("expected at most {} levels of calls", kMaxRunDepth);
    }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step() { --depth_; }

   private:
    int& depth_;
  };

  void charge(size_t work) {
    if (work > work_left_) reject("the template does far more work than a conversation needs");
    work_left_ -= work;
  }

  Value made(Value value) {
    charge(shallow_weight(value));
    return value;
  }

  Flow execute(const Node& node, Scope& scope, MarkedText& out) {
    const Step step(*this, node);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::kBlock:
        for (const Node& child : children) {
          if (const Flow flow = execute(child, scope, out); flow != Flow::kOn) return flow;
        }
        break;
      case Kind::kOutput: {
        const Value value = evaluate(children[0], scope);
        charge(value.weight());
        print(out, value);
        break;
      }
      case Kind::kIf:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (evaluate(children[i], scope).truthy()) return execute(children[i + 1], scope, out);
        }
        break;
      case Kind::kFor:
        return loop(node, scope, out);
      case Kind::kSet:
        assign(children[0], evaluate(children[1], scope), scope);
        break;
      case Kind::kMacro:
        scope.variables[node.name] = Function{&node, node.name};
        break;
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kOn;
  }

  Flow loop(const Node& node, const Scope& outer, MarkedText& out) {
    const Node& target = node.children[0];
    const Value sequence = made(evaluate(node.children[1], outer).sequence());
    List items;
    for (const Value& item : *sequence.get<List>()) {
      Scope scope{&outer};
      assign(target, item, scope);
      if (evaluate(node.children[2], scope).truthy()) items.push_back(item);
    }
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      Scope scope{&outer, {{"loop", made(loop_variable(items, i))}}};
      assign(target, items[i], scope);
      if (execute(node.children[3], scope, out) == Flow::kBreak) break;
    }
    Scope scope{&outer};
    return items.empty() ? execute(node.children[4], scope, out) : Flow::kOn;
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    const Step step(*this, target);
    if (target.kind == Kind::kVariable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Kind::kAttribute) {
      const Value object = evaluate(target.children[0], scope);
      if (!object.is<Namespace>()) object.mismatch("a namespace to assign to");
      (**object.get<Namespace>())[target.name] = value;
    } else {
      const Value sequence = made(value.sequence());
      const List& items = *sequence.get<List>();
      if (items.size() != target.children.size()) {
        reject("expected {} values to unpack, found {}", target.children.size(), items.size());
      }
      for (size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i], scope);
    }
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Step step(*this, node);
    const auto child = [&](size_t i) { return evaluate(node.children[i], scope); };
    switch (node.kind) {
      case Kind::kConstant:
        return node.value;
      case Kind::kVariable:
        return look_up(node.name, scope);
      case Kind::kAttribute:
        return attribute(child(0), node.value);
      case Kind::kNot:
        return !child(0).truthy();
      case Kind::kAnd:
      case Kind::kOr: {
        const Value left = child(0);
        return left.truthy() == (node.kind == Kind::kOr) ? left : child(1);
      }
      case Kind::kConditional:
        return child(child(0).truthy() ? 1 : 2);
      case Kind::kComparison:
        return compare(node, scope);
      case Kind::kCapture:
        return capture(node.children[0], {&scope});
      default:
        return operate(node, scope);
    }
  }

  static Value look_up(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope; scope = scope->parent) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    if (name == "namespace" || is_function(name)) return Function{.name = name};
    return Undefined{name};
  }

  bool compare(const Node& node, const Scope& scope) {
    Value left = evaluate(node.children[0], scope);
    for (size_t i = 0; i < node.operators.size(); ++i) {
      Value right = evaluate(node.children[i + 1], scope);
      const bool searches = node.operators[i] >= Operator::kIn;
      if (searches) charge(left.weight() + (right.is<Dict>() ? 0 : right.weight()));
      if (!searches) charge(std::min(left.weight(), right.weight()));
      if (!apply(node.operators[i], left, right).truthy()) return false;
      left = std::move(right);
    }
    return true;
  }

  Value capture(const Node& block, Scope scope) {
    MarkedText out;
    execute(block, scope, out);
    return out;
  }

  Arguments evaluate_all(std::span<const Node> nodes, const Scope& scope) {
    Arguments values;
    for (const Node& node : nodes) {
      if (node.kind == Kind::kNamed) {
        values.named.emplace_back(node.name, evaluate(node.children[0], scope));
      } else {
        values.positional.push_back(evaluate(node, scope));
      }
    }
    return values;
  }

  /// The expressions that need the values of all their children.
  Value operate(const Node& node, const Scope& scope) {
    Arguments arguments = evaluate_all(node.children, scope);
    List& values = arguments.positional;
    line_ = node.line;
    switch (node.kind) {
      case Kind::kList:
      case Kind::kTuple:
        return {std::move(values), node.kind == Kind::kTuple};
      case Kind::kDict: {
        Dict dict;
        for (size_t i = 0; i < values.size(); i += 2) dict.set(made(values[i]), values[i + 1]);
        return dict;
      }
      case Kind::kSubscript:
        charge(values[1].weight() + (values[0].is<MarkedText>() ? values[0].weight() : 0));
        return subscript(values[0], values[1]);
      case Kind::kSlice:
        return slice(made(values[0]), values[1], values[2], values[3]);
      case Kind::kBinary:
        return made(apply(node.operators[0], values[0], values[1]));
      default: {
        const Value subject = values[0];
        values.erase(values.begin());
        return node.kind == Kind::kCall ? call(subject, arguments)
                                        : made(call_builtin(node, subject, arguments));
      }
    }
  }

  Value call_builtin(const Node& node, const Value& subject, const Arguments& arguments) {
    const bool by_item = node.kind == Kind::kFilter && works_by_item(node.name);
    const size_t uses = by_item && subject.truthy() ? subject.length() : 1;
    for (const Value& value : arguments.positional) charge(uses * (kStepWork + value.weight()));
    for (const auto& [name, value] : arguments.named) charge(uses * (kStepWork + value.weight()));

    if (node.kind == Kind::kTest) return apply_test(node.name, subject, arguments);
    if (node.name != "length" || subject.is<MarkedText>()) charge(subject.weight());
    return node.kind == Kind::kFilter ? apply_filter(node.name, subject, arguments)
                                      : call_method(node.name, subject, arguments);
  }

  Value call(const Value& callee, const Arguments& arguments) {
    const Function* function = callee.get<Function>();
    if (!function) callee.mismatch("a function or a macro");
    if (function->macro) return call_macro(*function->macro, arguments);
    if (function->name != "namespace") return made(call_function(function->name, arguments));

    if (!arguments.positional.empty()) reject("expected only named arguments for a namespace");
    Variables& space = namespaces_.emplace_back();
    for (const auto& [name, value] : arguments.named) {
      charge(kItemWeight + name.size());
      space[std::string(name)] = value;
    }
    return &space;
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    const auto parameters = std::span(macro.children).first(macro.children.size() - 1);
    std::vector<std::string_view> names;
    for (const Node& parameter : parameters) names.push_back(parameter.name);
    charge(names.size() * (kStepWork + arguments.named.size()));
    const List values = arguments.bind(names);

    Scope scope{&globals_};
    for (size_t i = 0; i < parameters.size(); ++i) {
      const bool given = i < arguments.positional.size() ||
                         std::ranges::contains(arguments.named, names[i], &Arguments::Named::first);
      charge(names[i].size());
      Value value = given ? values[i] : evaluate(parameters[i].children[0], scope);
      scope.variables[parameters[i].name] = std::move(value);
    }
    return capture(macro.children.back(), std::move(scope));
  }

  Scope globals_;
  std::deque<Variables> namespaces_;
  size_t work_left_ = kBaseWork;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    reject("expected at most {} bytes, found {}", kMaxSourceBytes, source.size());
  }
  root_ = parse(repair_utf8(source));
}

MarkedText Template::render(const Variables& variables) const {
  return Interpreter(variables).render(root_);
}

}  // namespace lode::jinja
