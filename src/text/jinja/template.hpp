// The part of Jinja that chat templates use, with the settings of transformers: trim_blocks,
// lstrip_blocks, loop controls, an immutable sandbox and its own tojson. What is not supported
// is an error, never a different text.
#pragma once

#include <string_view>

#include "text/jinja/syntax.hpp"
#include "text/jinja/value.hpp"

namespace lode::jinja {

class Template {
 public:
  /// Throws InputError, naming the line.
  explicit Template(std::string_view source);

  /// The foreign ranges of the variables' strings are carried into the result. Throws InputError,
  /// naming the line, if the template raises an exception or passes a limit of work, depth or size.
  MarkedText render(const Variables& variables) const;

 private:
  Node root_;
};

}  // namespace lode::jinja
