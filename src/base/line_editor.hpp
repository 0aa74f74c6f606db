// Typing at a terminal.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace lode {
namespace os {
class Keyboard;
}

/// While one exists, Ctrl-C is noted and does not end the process. It breaks off a read.
class Interruptions {
 public:
  Interruptions();
  ~Interruptions();
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;

  /// Whether there has been one since the last call.
  static bool take();
};

/// Reads messages with libedit's keys and history, and shows them on standard error. On Windows,
/// and where libedit is not installed, the terminal's own editing has to do.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  /// The next message, which is empty after Ctrl-C, or none after Ctrl-D. It goes on after a line
  /// that ends in a backslash, and for as long as pasted lines follow.
  std::optional<std::string> read();

 private:
  std::unique_ptr<os::Keyboard> keyboard_;
};

}  // namespace lode
