// UTF-8, valid or not.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lode {

/// The character at the start of a text.
struct Character {
  enum class State : uint8_t { kValid, kInvalid, kCutShort };

  State state = State::kInvalid;
  char32_t code = 0xFFFD;
  size_t size = 1;  ///< If not valid, the bytes that one U+FFFD stands for
};

/// `text` must not be empty.
Character first_character(std::string_view text);

/// The length of the longest prefix that is valid UTF-8.
size_t valid_prefix(std::string_view text);

void append_character(std::string& text, char32_t code);

/// `bytes` with U+FFFD for whatever is not UTF-8.
std::string repair_utf8(std::string_view bytes);

/// Unicode's normal form C of valid UTF-8.
std::string normalize_nfc(std::string_view text);

/// Turns the pieces of tokens into valid UTF-8 as they come. What it returns adds up to
/// repair_utf8() of what it was given, wherever the pieces were cut.
class Utf8Stream {
 public:
  /// Holds back a character whose last bytes have yet to come.
  std::string push(std::string_view bytes);

  bool holds_back() const { return !held_.empty(); }

  /// What was held back, now that nothing follows.
  std::string finish();

 private:
  std::string held_;
};

}  // namespace lode
