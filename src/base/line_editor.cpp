#include "base/line_editor.hpp"

#include <cstdio>

#include "base/os.hpp"

namespace lode {

Interruptions::Interruptions() { os::catch_interruptions(true); }

Interruptions::~Interruptions() { os::catch_interruptions(false); }

bool Interruptions::take() { return os::interrupted.exchange(false); }

LineEditor::LineEditor() : keyboard_(os::open_keyboard()) {}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() {
  std::string message;
  for (bool goes_on = true; goes_on;) {
    Interruptions::take();
    std::optional<std::string> line = keyboard_->read_line(message.empty() ? "> " : ". ");
    const bool was_interrupted = Interruptions::take();
    if (!line) {
      std::fputs("\n", stderr);
      return was_interrupted ? std::optional<std::string>("") : std::nullopt;
    }
    const bool pasted = os::more_is_typed();
    const bool continued = !pasted && line->ends_with("\\\n");
    if (continued) line->erase(line->size() - 2, 1);
    message += *line;
    goes_on = pasted || continued;
  }
  if (message.ends_with('\n')) message.pop_back();
  return message;
}

}  // namespace lode
