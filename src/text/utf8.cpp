#include "text/utf8.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace lode {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// Moves decomposed `codes` to the end of `text`, composed. The marks are ordered here because
/// utf8proc's own sort takes quadratic time.
void compose(std::vector<int32_t>& codes, std::string& text) {
  for (auto end = codes.begin(); end != codes.end();) {
    const auto marks = std::ranges::find_if(end, codes.end(), combining_class);
    end = std::ranges::find(marks, codes.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
  }
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));
  for (const int32_t code : codes) append_character(text, code);
  codes.clear();
}

void append_normalized(std::string& normal, std::string_view text, std::vector<int32_t>& codes) {
  // utf8proc takes this vowel for an empty final consonant, and drops it after a syllable.
  constexpr char32_t kJungseongOYae = 0x11A7;
  while (!text.empty()) {
    const Character next = first_character(text);
    text.remove_prefix(next.size);
    if (next.code == kJungseongOYae) compose(codes, normal);
    std::array<int32_t, 4> parts{};  // No canonical decomposition is longer
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(next.code), parts.data(),
                                               parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  compose(codes, normal);
}

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {Character::State::kValid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {};

  // The range of the second byte rules out overlong forms, surrogates and codes past U+10FFFF.
  const size_t size = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;

  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {.state = Character::State::kCutShort, .size = i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {.size = i};
    code = (code << 6) | (byte & 0x3FU);
  }
  return {Character::State::kValid, code, size};
}

size_t valid_prefix(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    if (static_cast<uint8_t>(text[size]) < 0x80) {
      ++size;
      continue;
    }
    const Character next = first_character(text.substr(size));
    if (next.state != Character::State::kValid) break;
    size += next.size;
  }
  return size;
}

void append_character(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

std::string repair_utf8(std::string_view bytes) {
  if (valid_prefix(bytes) == bytes.size()) return std::string(bytes);
  Utf8Stream stream;
  const std::string text = stream.push(bytes);
  return text + stream.finish();
}

std::string normalize_nfc(std::string_view text) {
  std::string normal;
  std::vector<int32_t> codes;
  while (!text.empty()) {
    // Nothing below U+0300, whose first byte is 0xCC, changes or joins what is before it. So only
    // the last of a run of those needs a look, with what follows it up to the next ASCII.
    const auto* first = std::ranges::find_if(text, [](uint8_t byte) { return byte >= 0xCC; });
    const auto* last = std::find_if(first, text.end(), [](uint8_t byte) { return byte < 0x80; });
    if (first != text.begin()) first -= static_cast<uint8_t>(first[-1]) < 0x80 ? 1 : 2;
    normal.append(text.begin(), first);
    append_normalized(normal, {first, last}, codes);
    text = {last, text.end()};
  }
  return normal;
}

std::string Utf8Stream::push(std::string_view bytes) {
  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const Character next = first_character(rest);
    if (next.state == Character::State::kCutShort) break;
    append_character(text, next.code);
    rest.remove_prefix(next.size);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() { return std::exchange(held_, {}).empty() ? "" : "\uFFFD"; }

}  // namespace lode
