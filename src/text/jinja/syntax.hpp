// The tree of a parsed template.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/operators.hpp"
#include "text/jinja/value.hpp"

namespace lode::jinja {

/// Parsing, running and destroying a tree all recurse.
inline constexpr int kMaxTreeDepth = 128;

struct Node {
  /// Each comment lists the children.
  enum class Kind : uint8_t {
    // Expressions
    kConstant,     ///< Is `value`
    kVariable,     ///< Is `name`
    kList,         ///< items...
    kTuple,        ///< items...
    kDict,         ///< key, value, key, value...
    kAttribute,    ///< object; `name` and `value` are the attribute's name
    kSubscript,    ///< object, key
    kSlice,        ///< object, start, stop, step
    kCall,         ///< function, arguments...
    kMethod,       ///< object, arguments...; of `name`
    kFilter,       ///< input, arguments...; of `name`
    kTest,         ///< input, arguments...; of `name`
    kNamed,        ///< value; an argument or a parameter called `name`
    kBinary,       ///< left, right; with one of `operators`
    kComparison,   ///< operands...; with `operators` between them, as in a < b <= c
    kNot,          ///< operand
    kAnd,          ///< left, right
    kOr,           ///< left, right
    kConditional,  ///< condition, then, otherwise
    kCapture,      ///< block; is its output
    // Statements
    kBlock,   ///< statements...
    kOutput,  ///< expression
    kIf,      ///< condition, block, condition, block...
    kFor,     ///< target, sequence, condition, block, block for an empty sequence
    kSet,     ///< target, expression
    kMacro,   ///< parameters..., block; called `name`
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kConstant;
  int line = 0;
  int depth = 0;
  std::string name{};
  Value value{};
  std::vector<Operator> operators{};
  std::vector<Node> children{};
};

/// Returns a kBlock. Throws InputError, naming the line.
Node parse(std::string_view source);

}  // namespace lode::jinja
