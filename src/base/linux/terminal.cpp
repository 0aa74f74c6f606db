#include "base/terminal.hpp"

#include <histedit.h>
#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdio>

#include "base/os.hpp"
#include "base/shared_library.hpp"

namespace lode::os {
namespace {

constexpr int kHistoryLines = 1000;

const char* shown_prompt = "";

unsigned char drop_line(EditLine* /*editor*/, int /*key*/) {
  interrupted = true;
  return CC_EOF;
}

class PlainKeyboard final : public Keyboard {
 public:
  std::optional<std::string> read_line(const char* prompt) override {
    std::fputs(prompt, stderr);
    std::string line;
    for (char letter = 0; !line.ends_with('\n'); line += letter) {
      if (read(STDIN_FILENO, &letter, 1) != 1) return std::nullopt;
    }
    return line;
  }
};

class Libedit final : public Keyboard {
 public:
  explicit Libedit(SharedLibrary library) : library_(std::move(library)) {
    // In any other encoding, libedit would drop what is not ASCII.
    std::setlocale(LC_CTYPE, "");
    if (nl_langinfo(CODESET) != std::string_view("UTF-8")) std::setlocale(LC_CTYPE, "C.UTF-8");

    history_ = {library_.function<decltype(history_init)>("history_init")(),
                library_.function<decltype(history_end)>("history_end")};
    editor_ = {library_.function<decltype(el_init)>("el_init")("lode", stdin, stderr, stderr),
               library_.function<decltype(el_end)>("el_end")};
    HistEvent event;
    remember_(history_.get(), &event, H_SETSIZE, kHistoryLines);
    set_(editor_.get(), EL_EDITOR, "emacs");
    set_(editor_.get(), EL_SIGNAL, 1);
    set_(editor_.get(), EL_HIST, remember_, history_.get());
    set_(editor_.get(), EL_PROMPT, +[](EditLine*) { return shown_prompt; });
    set_(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    set_(editor_.get(), EL_BIND, "\033[3~", "ed-delete-next-char", nullptr);
    set_(editor_.get(), EL_BIND, "\t", "ed-insert", nullptr);

    // As a signal, a Ctrl-C that came between two of libedit's reads would go unnoticed.
    set_(editor_.get(), EL_SETTY, "-d", "-intr", nullptr);
    set_(editor_.get(), EL_ADDFN, "interrupt", "Drop the line", drop_line);
    set_(editor_.get(), EL_BIND, "^C", "interrupt", nullptr);
  }

  std::optional<std::string> read_line(const char* prompt) override {
    shown_prompt = prompt;
    set_(editor_.get(), EL_PREP_TERM, 1);  // or a key pressed as the prompt appears could be lost
    int count = 0;
    const char* line = library_.function<decltype(el_gets)>("el_gets")(editor_.get(), &count);
    if (line == nullptr) return std::nullopt;
    std::string text = line;
    HistEvent event;
    if (text != "\n") remember_(history_.get(), &event, H_ENTER, line);
    return text;
  }

 private:
  SharedLibrary library_;
  decltype(&history) remember_ = library_.function<decltype(history)>("history");
  decltype(&el_set) set_ = library_.function<decltype(el_set)>("el_set");
  std::shared_ptr<History> history_;
  std::shared_ptr<EditLine> editor_;
};

}  // namespace

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

void catch_interruptions(bool on) {
  static struct sigaction usual;
  struct sigaction noting{};
  noting.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, on ? &noting : &usual, on ? &usual : nullptr);
}

std::unique_ptr<Keyboard> open_keyboard() {
  for (const char* name : {"libedit.so.2", "libedit.so.0"}) {  // Debian's, and everyone else's
    if (const auto library = SharedLibrary::open(name)) return std::make_unique<Libedit>(*library);
  }
  return std::make_unique<PlainKeyboard>();
}

bool more_is_typed() {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  return poll(&input, 1, 0) > 0 && input.revents == POLLIN;
}

}  // namespace lode::os

void lode::prepare_standard_streams() { std::signal(SIGPIPE, SIG_IGN); }
