#include "base/terminal.hpp"

#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/os.hpp"

namespace lode::os {
namespace {

constexpr wchar_t kCtrlD = 4;
constexpr wchar_t kCtrlZ = 26;

HANDLE handle_of(std::FILE* stream) {
  return reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
}

std::string to_utf8(std::wstring_view text) {
  std::string bytes(3 * text.size(), '\0');
  bytes.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                   bytes.data(), static_cast<int>(bytes.size()), nullptr, nullptr));
  return bytes;
}

/// Ctrl-C breaks off a read before its handler has run, which must not be taken for a second one.
void await_interruption() {
  constexpr int kPolls = 50;
  for (int i = 0; i < kPolls && !interrupted; ++i) Sleep(10);
  interrupted = true;
}

/// The console edits the line, and keeps the history.
class Console final : public Keyboard {
 public:
  std::optional<std::string> read_line(const char* prompt) override {
    std::fputs(prompt, stderr);
    std::wstring line;
    while (!line.ends_with(L'\n')) {
      const std::optional<std::wstring> part = read_part();
      if (!part) return std::nullopt;
      line += *part;
    }
    std::erase(line, L'\r');
    return to_utf8(line);
  }

 private:
  /// Ctrl-D and Ctrl-Z end a read at once. On an empty line they end the input.
  static std::optional<std::wstring> read_part() {
    constexpr DWORD kMostLetters = 16 << 10;
    std::wstring text(kMostLetters, L'\0');
    CONSOLE_READCONSOLE_CONTROL control{};
    control.nLength = sizeof control;
    control.dwCtrlWakeupMask = 1U << kCtrlD | 1U << kCtrlZ;
    while (true) {
      DWORD count = 0;
      SetLastError(ERROR_SUCCESS);
      const bool read = ReadConsoleW(handle_of(stdin), text.data(), kMostLetters, &count, &control);
      if (GetLastError() == ERROR_OPERATION_ABORTED) {
        await_interruption();
        return std::nullopt;
      }
      const auto end = text.begin() + count;
      const auto key = std::find_if(text.begin(), end,
                                    [](wchar_t one) { return one == kCtrlD || one == kCtrlZ; });
      if (!read || key == text.begin()) return std::nullopt;
      if (key == end) return text.substr(0, count);
      control.nInitialChars = key - text.begin();
    }
  }
};

BOOL WINAPI note_interruption(DWORD event) {
  if (event != CTRL_C_EVENT) return FALSE;
  interrupted = true;
  return TRUE;
}

/// The code pages belong to the console, which the shell uses after Lode has ended.
void use_utf8() {
  static const UINT kInput = GetConsoleCP();
  static const UINT kOutput = GetConsoleOutputCP();
  static constexpr auto kRestore = [] {
    SetConsoleCP(kInput);
    SetConsoleOutputCP(kOutput);
  };
  SetConsoleCP(CP_UTF8);
  SetConsoleOutputCP(CP_UTF8);
  std::atexit(kRestore);
  // The first handler is asked last, so it hears only of what ends the process.
  SetConsoleCtrlHandler(
      [](DWORD /*event*/) -> BOOL {
        kRestore();
        return FALSE;
      },
      TRUE);
}

}  // namespace

// The C library's test would take NUL for one.
bool is_terminal(std::FILE* stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream), &mode);
}

void catch_interruptions(bool on) { SetConsoleCtrlHandler(note_interruption, on); }

std::unique_ptr<Keyboard> open_keyboard() { return std::make_unique<Console>(); }

bool more_is_typed() {
  std::array<INPUT_RECORD, 64> events{};
  DWORD count = 0;
  PeekConsoleInputW(handle_of(stdin), events.data(), events.size(), &count);
  return std::ranges::any_of(std::span(events).first(count), [](const INPUT_RECORD& event) {
    const KEY_EVENT_RECORD& key = event.Event.KeyEvent;
    return event.EventType == KEY_EVENT && key.bKeyDown && key.uChar.UnicodeChar != 0;
  });
}

}  // namespace lode::os

void lode::prepare_standard_streams() {
  for (std::FILE* stream : {stdin, stdout, stderr}) {
    _setmode(_fileno(stream), _O_BINARY);
    if (DWORD mode = 0; stream != stdin && GetConsoleMode(os::handle_of(stream), &mode)) {
      SetConsoleMode(os::handle_of(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
  }
  // It would have a buffer whenever it is a pipe or a file.
  std::setvbuf(stderr, nullptr, _IONBF, 0);
  if (std::ranges::any_of(std::array{stdin, stdout, stderr}, os::is_terminal)) os::use_utf8();
}
