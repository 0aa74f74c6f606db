#include "base/strings.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lode {
namespace {

bool is_control(char letter) {
  return static_cast<unsigned char>(letter) < ' ' || letter == '\x7F';
}

/// The fewest letters to add, drop or change.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::ranges::iota(row, 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best =
          std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string joined(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

bool has_controls(std::string_view text) { return std::ranges::any_of(text, is_control); }

std::string printable(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept,
                [](char letter) { return is_control(letter) && letter != '\n' && letter != '\t'; });
  return kept;
}

std::string did_you_mean(std::string_view typed, std::span<const std::string> names) {
  std::string suggestion;
  size_t least = std::min<size_t>(typed.size() / 2, 3) + 1;
  for (const std::string& name : names) {
    if (const size_t distance = edit_distance(typed, name); distance < least) {
      least = distance;
      suggestion = " Did you mean " + name + "?";
    }
  }
  return suggestion;
}

}  // namespace lode
