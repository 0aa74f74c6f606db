#include "cli/command.hpp"

#include <algorithm>
#include <charconv>

namespace lode::cli {
namespace {

template <class Text>
Option text_option(std::string name, std::string value, std::string help, Text& target) {
  return {std::move(name), std::move(value), std::move(help),
          [&target](const std::string& text) { target = text; }};
}

}  // namespace

Option Option::required() && {
  is_required = true;
  return std::move(*this);
}

std::vector<Option> join(std::initializer_list<std::vector<Option>> lists) {
  std::vector<Option> all;
  for (const std::vector<Option>& list : lists) all.append_range(list);
  return all;
}

Option flag(std::string name, std::string help, bool& target) {
  Option result = choice(std::move(name), {"false", "true"}, std::move(help),
                         [&target](size_t index) { target = index == 1; });
  result.value.clear();
  return result;
}

Option option(std::string name, std::string value, std::string help, std::string& target) {
  return text_option(std::move(name), std::move(value), std::move(help), target);
}

Option option(std::string name, std::string value, std::string help,
              std::filesystem::path& target) {
  return text_option(std::move(name), std::move(value), std::move(help), target);
}

Option option(std::string name, std::string value, std::string help,
              std::vector<std::string>& target) {
  return {.name = std::move(name),
          .value = std::move(value),
          .help = std::move(help),
          .set = [&target](const std::string& text) { target.push_back(text); },
          .is_repeatable = true};
}

template <class T>
T parse_number(const std::string& text, T least, T most) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc() && stop == end && value >= least && value <= most) return value;
  fail<UsageError>("expected a {}number from {} {}, but found '{}'",
                   std::is_integral_v<T> ? "whole " : "", least,
                   most == std::numeric_limits<T>::max() ? "up" : fmt::format("to {}", most), text);
}

template int parse_number(const std::string&, int, int);
template uint64_t parse_number(const std::string&, uint64_t, uint64_t);
template float parse_number(const std::string&, float, float);

Option choice(std::string name, std::vector<std::string> words, std::string help,
              std::function<void(size_t)> set) {
  std::string all;
  for (const std::string& word : words) all += (all.empty() ? "" : "|") + word;
  return {std::move(name), all, std::move(help),
          [all, words = std::move(words), set = std::move(set)](const std::string& text) {
            const auto found = std::ranges::find(words, text);
            if (found == words.end()) fail<UsageError>("expected {}, but found '{}'", all, text);
            set(found - words.begin());
          }};
}

}  // namespace lode::cli
